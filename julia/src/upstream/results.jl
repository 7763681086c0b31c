# Upstream's result files and statistics. pyqad/bridge/generativead/result_tree.py decides what goes where.

"Save a run with upstream's `experiment`, and return what it saved."
function save_result(library, file)
    name = named_tuple(file["name"])
    mkpath(file["folder"])
    rm(result_path(library, file); force=true)  # an interrupted attempt may have left the same run there
    # The scores are known, so they stand in for the rows. The entries replace the times that `experiment` takes,
    # and the parameters, which it then uses only for the file's name.
    data = [(scores, Float32.(labels)) for (scores, labels) in file["parts"]]
    history = Dict{Symbol,Any}(Symbol(series) => values for (series, values) in file["history"])
    entries = merge(named_tuple(file["entries"]), (parameters=named_tuple(file["parameters"]), history=history))
    library.experiment(identity, name, data, file["folder"]; verb=false, entries...)
end

result_path(library, file) = joinpath(file["folder"], library.savename(named_tuple(file["name"]), "bson"))

function statistics(library, result)
    table = library.Evaluation.compute_stats(result)
    row = Dict{String,Any}(String(column) => table[1, column] for column in names(table))
    row["phash"] = string(row["phash"])  # a UInt64
    row
end

"Upstream's metrics fail on some scores that are fine for ours. The run then goes without them."
function statistics_if_possible(library, result)
    try
        statistics(library, result)
    catch error
        error isa InterruptException && rethrow()
        @warn "compute_stats failed for $(result[:modelname]) on $(result[:dataset]): $(sprint(showerror, error))"
        Dict{String,Any}()
    end
end
