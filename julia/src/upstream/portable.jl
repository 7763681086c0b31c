# `load_portable_part` evaluates this file. It includes the checkout's own source files, each in a module that
# provides the names that the file expects.
module GenerativeAD

import ..SOURCE

include("pinned_metrics.jl")

with_pinned_metrics(statement) =
    statement == :(using EvalMetrics) ? :(using ..PinnedMetrics; const EvalMetrics = PinnedMetrics) : statement

function assemble(name, prelude, files)
    part = Core.eval(@__MODULE__, :(module $name end))
    Core.eval(part, prelude)
    foreach(file -> Base.include(with_pinned_metrics, part, joinpath(SOURCE, file)), files)
end

assemble(:Datasets, quote
    using DelimitedFiles, Random, StatsBase, UCI
    const mldatasets = ()
    macro datadep_str(name)
        :(error("only the Loda sets load on this Julia; ", $(esc(name)), " needs the whole pinned library"))
    end
end, ["datasets/tabular.jl", "datasets/basics.jl"])
assemble(:Evaluation, nothing, ["evaluation/utils.jl", "evaluation/stats.jl"])
assemble(:Models, :(using LinearAlgebra, NearestNeighbors, Statistics, StatsBase), ["models/knn.jl"])

using DrWatson
using .Datasets: load_data
include(joinpath(SOURCE, "experiments.jl"))

end
