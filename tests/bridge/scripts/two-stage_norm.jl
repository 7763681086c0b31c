# A second stage whose scores cannot be told without a fit.
sample_params() = (power=rand(1:2),)

function fit(data, parameters, aux_info)
    scores = []
    for scale in (2,)
        push!(scores, (X -> vec(sum(abs.(X) .^ parameters.power; dims=1)), merge(parameters, (scale=scale,))))
    end
    (model=nothing,), scores
end

if abspath(PROGRAM_FILE) == @__FILE__
    GenerativeAD.Models.load_encoding("vae_AUC_tabular", nothing)
end
