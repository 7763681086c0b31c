# A Julia child with a tiny stand-in for GenerativeAD.jl, so that scripts can be loaded and run without any package.
push!(LOAD_PATH, joinpath(@__DIR__, "..", "..", "julia"))
import PyQAD

module GenerativeAD

module Datasets
const uci_datasets, other_datasets = ["blobs"], ["spambase"]
end

module Models
encode_mean(model, X) = X[model.kept, :]
function load_encoding end
end

"The anomalies lie far out in the second of three features. The third is constant."
function load_data(name; seed, contamination)
    rows(count, shift) = Float32[sin.(seed .* (1:count))'; shift .+ cos.(seed .+ (1:count))'; ones(1, count)]
    part(normal, anomalous) = ([rows(normal, 0) rows(anomalous, 9)], Float32[zeros(normal); ones(anomalous)])
    part(30, 0), part(10, 5), part(12, 6)
end

end

PyQAD.serve() do operation, arguments
    pop!(arguments, "checkout")
    operation == "save_results" && return [Dict("tst_auc" => 0.25) for _ in arguments["files"]]
    getfield(PyQAD.Operations, Symbol(operation))(GenerativeAD; PyQAD.named_tuple(arguments)...)
end
