# A script in the manner of GenerativeAD.jl's, with their habits: a table of arguments, a misspelt name, an error that
# is swallowed, several scores of one fit, and a main block that has no guard and prepares the data.
using DrWatson
@quickactivate
using ArgParse
using GenerativeAD

table = ArgParseSettings()
@add_arg_table! table begin
    "max_seed"
        required = true
    "offset"
        default = 100
        help = "is added to the steps"
end
arguments = parse_args(ARGS, table)
modelname = "FarOff"

"Draws only pairs in which `low` is less than `hdim`."
function sample_params()
    parameter_rng = (hdim=[2, 4, 64], low=[1, 3], rate=[0.1f0], act=[identity], mode=[:calm], init_seed=1:10^6)
    drawn = map(rand, parameters_rng)
    drawn.low < drawn.hdim ? drawn : sample_params()
end

GenerativeAD.edit_params(data, parameters) = merge(parameters, (hdim=min(parameters.hdim, 8),))

function train(mode; patience, max_train_time)
    mode === :fail && error("no luck today")
    mode === :crash && exit(3)
    mode === :hang && sleep(3600)
    mode === :slow && sleep(max_train_time + 0.01)
    patience + arguments["offset"]
end

function fit(data, parameters)
    steps = try
        train(parameters.mode; patience=7, max_train_time=82800 / arguments["max_seed"])
    catch error
        return (fit_t=NaN,), []
    end
    seen = Dict(
        "rows" => [size(part[1], 2) for part in data],
        "labels" => [sum(sum(part[2]) for part in data)],
        "features" => [size(data[1][1], 1), parameters.idim],
        "means" => vec(sum(data[1][1]; dims=2)) / size(data[1][1], 2),
        "types" => [parameters.rate isa Float32, parameters.act === identity, parameters.mode isa Symbol],
        "random" => [rand()],
    )
    score(X, sign) = sign * vec(sum(abs, X; dims=1))
    info = (history=seen, niter=steps, npars=parameters.hdim, model=(kept=[2],))
    info, [(X -> score(X, sign), merge(parameters, (sign=sign,))) for sign in (1, -1)]
end

varying(data) = map(part -> (part[1][1:2, :], part[2]), data)

for seed in 1:arguments["max_seed"]
    parameters = sample_params()
    data = GenerativeAD.load_data("blobs"; seed=seed, contamination=0)
    data = varying(data)
    parameters = merge(parameters, (idim=size(data[1][1], 1),))
    fit(data, parameters)
    error("the main block must never run")
end
