# Drawing from, fitting and scoring upstream's own models. pyqad/bridge/generativead/natives.py is the other end.

const DRAWS = 2000
const RESEEDING = Ref{Any}(nothing)  # during a run, the generator of the seeds that replace the system's entropy

"Return what Python needs to plan the runs of a script."
function describe_script(library, script::Script)
    drawn = draws(library, script)
    parameters = first(drawn)
    function column(name)  # its different values, and the position among them of each draw's
        values = Any[each[name] for each in drawn]
        different = unique(values)
        Any[label(value) for value in different], Int64.(indexin(values, different)) .- 1
    end
    is_added(name, value) = !haskey(parameters, name) || !isequal(parameters[name], value)
    added(final) = Dict(name => label(value) for (name, value) in pairs(final) if is_added(name, value))
    (
        modelname=isdefined(script.scope, :modelname) ? string(script.scope.modelname) : "",
        sources=Any[script.sources[path] for path in sort!(collect(keys(script.sources)))],
        draws=Dict(name => column(name) for name in keys(parameters)),
        settings=script.settings,
        scores=Any[added(final) for final in parameters_of_scores(library, script, parameters)],
        two_stage=script.is_two_stage,
    )
end

"Return what the script's `sample_params` draws. It is the same in every Julia of one version."
function draws(library, script::Script)
    isempty(script.draws) || return script.draws
    seeded(library, 0) do
        append!(script.draws, Any[(; pairs(Base.invokelatest(script.scope.sample_params))...) for _ in 1:DRAWS])
    end
end

function parameters_of_scores(library, script::Script, parameters)
    try
        return foresee_scores(script, parameters)
    catch error
        error isa InterruptException && rethrow()
    end
    # Only a real fit can tell. What the preparation of the data does to the parameters is no part of a score.
    trial = seeded(() -> fit_script(script, (randn(Float32, 8, 200), randn(Float32, 8, 50)), parameters, 0), library, 0)
    is_changed(name, value) = !isequal(get(trial.parameters, name, nothing), value)
    [(; (name => value for (name, value) in pairs(final) if is_changed(name, value))...) for (_, final) in trial.scores]
end

"Return a hyperparameter's value as Python knows it. An object such as an optimiser is known by its text."
label(value::Union{Nothing,Real,AbstractString,Symbol,Function}) = plain(value)
label(value::Union{Tuple,AbstractVector}) = Any[label(item) for item in value]
label(value) = string(value)

"Return the value with this label, of the type that the script gives to such values."
function value_of(script::Script, name::Symbol, wanted)
    for parameters in script.draws
        isequal(label(parameters[name]), wanted) && return parameters[name]
    end
    example = first(script.draws)[name]
    example isa AbstractFloat && wanted isa Real && return oftype(example, wanted)
    example isa Symbol && wanted isa String && return Symbol(wanted)
    example isa Function && wanted isa String ? getfield(script.scope, Symbol(wanted)) : wanted
end

"""
Change the habits of the pinned library that do not suit a worker. It always has a Julia to itself.

Its constructors end with `Random.seed!()`, which would make all later batches differ from run to run. Its progress
bars would write over the study's own. More threads would change the rounding, and crowd out the other workers.
"""
function make_a_worker(library)
    @eval Random.seed!() = Random.seed!(rand(RESEEDING[], UInt32, 4))
    Core.eval(library.Models, :((::typeof(next!))(bar::Progress; options...) = (bar.counter += 1; nothing)))
    library.Models.BLAS.set_num_threads(1)
end

"Call `work` with the generators of Julia and of PyCall's Python seeded."
function seeded(work, library, seed)
    if is_whole(library)
        RESEEDING[] === nothing && make_a_worker(library)
        RESEEDING[] = Random.MersenneTwister(seed)
        for name in ("random", "numpy.random")
            python = try library.pyimport(name) catch; continue end  # a Julia model needs no NumPy
            python.seed(seed)
        end
    end
    Random.seed!(seed)
    Base.invokelatest(work)
end

"Make a script's `data` from the training rows, the normal validation rows, and any rows to score. It has no labels."
function unlabelled(rows, scored=rows[1][:, 1:0])
    map(X -> (copy(X), zeros(Float32, size(X, 2))), (rows..., scored))
end

"Train as the script's main block does. `scores` holds each score function with its parameters."
function fit_script(script::Script, rows, parameters, seed)
    scope = script.scope
    prepared(data) = Base.invokelatest(scope.pyqad_prepare, data, parameters, seed)
    data, edited = prepared(unlabelled(rows))
    if isdefined(scope, :edit_params) && applicable(scope.edit_params, data, edited)
        edited = Base.invokelatest(scope.edit_params, data, edited)
    end
    CAUGHT[] = nothing
    info, scores = Base.invokelatest(scope.fit, fit_arguments(script, data, edited)...)
    isempty(scores) && fail("the script's fit returned no score")
    to_score(X) = prepared(unlabelled(rows, X))[1][3][1]
    (info=info, scores=collect(scores), parameters=edited, to_score=to_score)
end

"Throw the error that the script has caught, since that is the cause, or else one with this message."
fail(message) = CAUGHT[] === nothing ? error(message) : throw(CAUGHT[])

"Call `work`, and return its value and its seconds."
function timed(work)
    seconds = @elapsed value = Base.invokelatest(work)
    value, seconds
end

"Return the size of all the machine code that this Julia has made."
compiled_bytes() = ccall(:jl_jit_total_bytes, Csize_t, ())

"Fit one stage of a run, and return it with its seconds. `stage` is the `Stage` of natives.py."
function fit_stage(library, stage, rows, run, time_limit)
    script = load_script(library, stage["script"])
    Set(values(script.sources)) == Set(stage["sources"]) || error("$(stage["script"]) changed during the study")
    order = keys(first(draws(library, script)))
    parameters = (; (name => value_of(script, name, stage["parameters"][String(name)]) for name in order)...)
    for name in (:dataset, :contamination)
        isconst(script.scope, name) || Core.eval(script.scope, :($name = $(run[name])))
    end
    merge!(empty!(SETTINGS), pairs(named_tuple(stage["settings"])))
    time_limit === nothing || (SETTINGS[TIME_SETTING] = time_limit)
    fitted, seconds = seeded(() -> timed(() -> fit_script(script, rows, parameters, run.seed)), library, run.seed)
    edits = Dict(name => label(fitted.parameters[name]) for name in order
                 if haskey(fitted.parameters, name) && !isequal(fitted.parameters[name], parameters[name]))
    merge(fitted, (seconds=seconds, edits=edits))
end

"""
Train a native model once, and compute the wanted scores of each of the `parts`.

With two `stages`, the first is an encoder, and the second sees only its codes. Nothing is scored if the training has
used up the time limit.
"""
function run_native(library; stages, scores, X, X_val, parts, time_limit, run)
    rows, run = (X, X_val), named_tuple(run)
    reply = Dict{String,Any}("fs_fit_t" => 0.0, "fs_eval_t" => 0.0, "edits" => Dict{String,Any}())
    fitted = nothing
    for (number, stage) in enumerate(stages)
        if number > 1
            encoder = fitted
            applicable(library.Models.encode_mean, get(encoder.info, :model, nothing), X) ||
                error("$(basename(stages[1]["script"])) cannot be a first stage, because it trains no VAE, AAE or WAE")
            encode(X) = Matrix(library.Models.encode_mean(encoder.info.model, encoder.to_score(X)))
            (rows, parts), reply["fs_eval_t"] = timed(() -> (map(encode, rows), map(encode, parts)))
            reply["fs_fit_t"] = encoder.seconds
        end
        left = time_limit === nothing ? nothing : time_limit - reply["fs_fit_t"]
        fitted = fit_stage(library, stage, rows, run, left)
        reply["fit_t"] = fitted.seconds
        merge!(reply["edits"], Dict("$(stage["prefix"])$name" => value for (name, value) in fitted.edits))
        number == 1 && merge!(reply, training_summary(fitted.info))
        left !== nothing && fitted.seconds > left && return reply
    end
    reply["scores"] = Any[seeded(() -> scored_parts(fitted, wanted, parts), library, run.seed) for wanted in scores]
    reply
end

"Return the scores and the seconds for each part, or the text of an error, which leaves the other scores unharmed."
function scored_parts(fitted, wanted, parts)
    is_wanted(final) = all(isequal(label(get(final, Symbol(name), nothing)), value) for (name, value) in wanted)
    try
        CAUGHT[] = nothing
        position = findfirst(score -> is_wanted(score[2]), fitted.scores)
        position === nothing && error("with these parameters the script has no score $(named_tuple(wanted))")
        map(parts) do X
            rows = fitted.to_score(X)
            scores, seconds = timed(() -> fitted.scores[position][1](rows))
            length(scores) == size(X, 2) || fail("the script gave $(length(scores)) score(s) for $(size(X, 2)) rows")
            (vec(Float64.(collect(scores))), seconds)
        end
    catch error
        error isa InterruptException && rethrow()
        sprint(showerror, error)
    end
end

"Return the size, the steps and the curves in a script's `training_info`. Those of an `MVHistory` come with their steps."
function training_summary(info)
    history, last_step = Dict{String,Any}(), 0
    for (entry, series) in pairs(info)
        startswith(String(entry), "history") && series !== nothing || continue
        for name in (series isa AbstractVector ? () : keys(series))
            key = replace(string(name), "/" => ".")
            if nameof(typeof(series)) === :MVHistory
                history["$(key)_step"], history[key] = get(series, name)
                last_step = max(last_step, last(history["$(key)_step"]))
            else
                history[key] = series[name]
            end
        end
        series isa AbstractVector && (history["training_loss"] = series)
    end
    filter!(series -> series.second isa AbstractVector{<:Real}, history)
    count(value) = value isa Real && isfinite(value) ? round(Int, value) : 0
    steps = count(get(info, :niter, get(info, :iters, last_step)))
    Dict("history" => history, "npars" => count(get(info, :npars, 0)), "niter" => steps)
end
