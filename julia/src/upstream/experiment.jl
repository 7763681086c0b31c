# One job of the kind that upstream's scripts do: it trains one new configuration on every seed.
# pyqad/bridge/generativead/experiment.py is the other end.

const TRIES_PER_SEED = 10
const RANDOM_POINTS_BEFORE_BAYES = 3  # `bayes_params` cannot start from an empty cache

"""
    run_experiment(arguments=ARGS) -> exit status

Run one job, as `scripts/experiment.jl` does. Give `["--help"]` to see the arguments.
"""
function run_experiment(arguments=ARGS)
    opened = request("open_experiment"; arguments=Any[arguments...], project=dirname(Base.active_project()))
    opened isa Integer && return opened  # Python has printed the help, or what is wrong with the arguments
    handle = Handle(opened["token"])
    ask(method; keywords...) = request("call_experiment"; token=handle.token, method=method, keywords=keywords)
    setup = named_tuple(opened)
    Base.invokelatest(run_new_configuration, load_library(setup.checkout), setup, ask)
end

function run_new_configuration(library, setup, ask)
    setup.bayes && require_whole(library, "Bayesian sampling")
    datas = [load_split(library; seed=seed, named_tuple(setup.loading)...) for seed in 1:setup.max_seed]
    ask("take_splits"; splits=datas)
    for attempt in 1:TRIES_PER_SEED*setup.max_seed
        # Asked again, the optimiser would propose the same point, so later attempts are random.
        drawn = ask("draw"; point=setup.bayes && attempt == 1 ? bayes_point(library, setup) : nothing)
        parameters = named_tuple(drawn["config"])
        configs = [setup.bayes ? parameters : library.edit_params(data, parameters) for data in datas]
        seeds = findall(place -> !place["too_slow"] && is_new(library, place), ask("plan"; configs=configs))
        isempty(seeds) && continue
        @info "Training $(setup.modelname) $parameters on $(setup.dataset), seeds $(join(seeds, ", "))"
        results = [save_result(library, file) for file in ask("fit"; seeds=seeds)]
        failures = ask("store"; statistics=[statistics_if_possible(library, result) for result in results])
        foreach(reason -> @warn(reason), failures)
        setup.bayes && update_bayes_cache(library, setup, named_tuple(drawn["point"]), results)
        return isempty(results) ? 1 : 0
    end
    @info "Every configuration drawn for $(setup.modelname) on $(setup.dataset) has been run already, or needs more time."
    0
end

function is_new(library, place)
    try
        library.check_params(place["folder"], named_tuple(place["name"]))
    catch error
        error isa InterruptException && rethrow()
        !isfile(result_path(library, place))  # any stray file in the folder breaks check_params
    end
end

"Return the optimiser's choice of a position among each hyperparameter's values, or `nothing` while it knows too little."
function bayes_point(library, setup)
    isempty(setup.dimensions) && return nothing
    length(library.load_bayes_cache(setup.bayes_folder)) < RANDOM_POINTS_BEFORE_BAYES && return nothing
    skopt = library.pyimport("skopt.space")
    dimension(name, count, ordered) =
        ordered ? skopt.Integer(0, count - 1; name=name) : skopt.Categorical(Tuple(0:count-1); name=name)
    space = named_tuple(Dict(name => dimension(name, each...) for (name, each) in setup.dimensions))
    library.bayes_params(space, setup.bayes_folder, () -> nothing)
end

function update_bayes_cache(library, setup, point, results)
    library.update_bayes_cache(mkpath(setup.bayes_folder), [merge(result, Dict(:parameters => point)) for result in results])
end
