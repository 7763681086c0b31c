# What Python may ask of the library. pyqad/bridge/generativead/library.py is the other end.
module Operations

using ..PyQAD: NATIVES, save_result, history_vectors, is_whole, named_tuple, require_whole
using ..PyQAD: statistics, statistics_if_possible

const SCORERS = Dict{String,Function}()

describe(library) = (
    julia=string(VERSION),
    whole=is_whole(library),
    loda=library.Datasets.uci_datasets,
    others=library.Datasets.other_datasets,
    natives=[name for (name, native) in NATIVES if isdefined(library.Models, native.constructor)],
)

load_data(library; dataset, seed, contamination) = library.load_data(dataset; seed=seed, contamination=contamination)

function split_rows(library; normal, anomalous, normalise, seed, contamination)
    classes = normalise ? library.Datasets.UCI.normalize(normal, anomalous) : (normal, anomalous)
    library.Datasets.train_val_test_split(classes...; seed=seed, contamination=contamination)
end

function fit_native(library; token, model, parameters, X, X_val)
    native = NATIVES[model]
    data = map(rows -> (rows, zeros(Float32, size(rows, 2))), (X, X_val))
    constructor = getfield(library.Models, native.constructor)
    seconds = @elapsed fitted = native.fit(library.Models, constructor, data, named_tuple(parameters))
    SCORERS[token] = fitted.score
    (history=history_vectors(fitted.histories), niter=fitted.niter, npars=fitted.npars, seconds=seconds)
end

function score_native(library; token, X)
    haskey(SCORERS, token) || error("the Julia that fitted this model is gone; fit it again")
    vec(SCORERS[token](X))
end

save_results(library; files) = [statistics_if_possible(library, save_result(library, each)) for each in files]

statistics_of_files(library; paths) = [statistics(library, Main.BSON.load(path)) for path in paths]

function statistics_of_scores(library; entries)
    statistics(library, Dict{Symbol,Any}(pairs(named_tuple(entries))..., :parameters => NamedTuple()))
end

function rank_table(library; paths, metric, criterion)
    require_whole(library, "rank_table")
    evaluation = library.Evaluation
    runs = reduce(vcat, [evaluation.compute_stats(Main.BSON.load(path)) for path in paths])
    table = evaluation.rank_table(evaluation.aggregate_stats_mean_max(runs, Symbol(criterion)), Symbol(metric))
    [(String(column), table[!, column]) for column in names(table)]
end

end

function handle_library_request(operation, arguments, dropped)
    foreach(token -> delete!(Operations.SCORERS, token), dropped)
    library = load_library(pop!(arguments, "checkout"))
    Base.invokelatest(getfield(Operations, Symbol(operation)), library; named_tuple(arguments)...)
end
