# What Python may ask of the library. pyqad/bridge/generativead/library.py is the other end.
module Operations

using ..PyQAD: compiled_bytes, describe_script, list_scripts, load_script, load_split, run_native, save_result
using ..PyQAD: is_whole, named_tuple, require_whole, statistics, statistics_if_possible

load(library) = nothing

describe(library; folder) = (
    julia=string(VERSION),
    whole=is_whole(library),
    loda=library.Datasets.uci_datasets,
    others=library.Datasets.other_datasets,
    scripts=list_scripts(library, folder),
)

load_data(library; arguments...) = load_split(library; arguments...)

function split_rows(library; normal, anomalous, normalise, seed, contamination)
    classes = normalise ? library.Datasets.UCI.normalize(normal, anomalous) : (normal, anomalous)
    library.Datasets.train_val_test_split(classes...; seed=seed, contamination=contamination)
end

describe_native(library; script) = Base.invokelatest(describe_script, library, load_script(library, script))

function fit_native(library; arguments...)
    before = compiled_bytes()
    reply = run_native(library; arguments...)
    merge(reply, Dict("compiled" => compiled_bytes() > before))
end

save_results(library; files) = [statistics_if_possible(library, save_result(library, each)) for each in files]

"Call `compute` with each result file. Upstream's metrics fail on a failed run, which then gives its reason instead."
function for_each_result(compute, paths)
    map(paths) do path
        try
            result = Main.BSON.load(path)
            haskey(result, :df) ? nothing : compute(result)  # upstream's tables of statistics are no results
        catch error
            error isa InterruptException && rethrow()
            sprint(showerror, error)
        end
    end
end

statistics_of_files(library; paths) = for_each_result(result -> statistics(library, result), paths)

function statistics_of_scores(library; entries)
    statistics(library, Dict{Symbol,Any}(pairs(named_tuple(entries))..., :parameters => NamedTuple()))
end

"""
Return the reason of each failed file, the seeds of the models that upstream leaves out, and the table if any are left.

`suffixes` keep the models and the data sets of different experiments apart, as their folders do.
"""
function rank_table(library; paths, suffixes, metric, criterion)
    require_whole(library, "rank_table")
    evaluation = library.Evaluation
    outcomes = for_each_result(evaluation.compute_stats, paths)
    failures = Any[outcome isa String ? outcome : nothing for outcome in outcomes]
    groups = Dict{Bool,Vector{Any}}()  # upstream wants ten runs of a configuration on a set of classes, and else three
    for (run, (of_model, protocol)) in zip(outcomes, suffixes)
        (run === nothing || run isa String) && continue
        run[!, :modelname] = run.modelname .* of_model
        run[!, :dataset] = strip.(run.dataset .* " " .* protocol)
        push!(get!(groups, !isempty(protocol), Any[]), run[!, filter(!=("anomaly_class"), names(run))])
    end
    best, too_few = Any[], Any[]
    for (has_classes, group) in groups
        runs, needed = reduce(vcat, group), has_classes ? 10 : 3
        for pair in evaluation.groupby(runs, [:modelname, :dataset])
            most = maximum(values(evaluation.countmap(pair.phash)))
            most < needed && (push!(too_few, (pair.modelname[1], pair.dataset[1], most, needed)); continue)
            push!(best, evaluation.aggregate_stats_mean_max(copy(pair), Symbol(criterion); min_samples=needed))
        end
    end
    table = isempty(best) ? nothing : evaluation.rank_table(reduce(vcat, best), Symbol(metric))
    columns = table === nothing ? Any[] : Any[(String(column), table[!, column]) for column in names(table)]
    (columns=columns, failures=failures, too_few=too_few)
end

end

function handle_library_request(operation, arguments)
    library = load_library(pop!(arguments, "checkout"))
    Base.invokelatest(getfield(Operations, Symbol(operation)), library; named_tuple(arguments)...)
end
