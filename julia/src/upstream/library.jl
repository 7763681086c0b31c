# Loading GenerativeAD.jl from a checkout.

const LIBRARIES = Dict{String,Module}()

"""
    load_library(checkout) -> Module

Load the whole library if the checkout is the active project. Otherwise load the part that works with current packages:
its splits, `experiment`, `compute_stats` and kNN. Call into it through `Base.invokelatest`.
"""
function load_library(checkout::AbstractString)
    isfile(joinpath(checkout, "src", "GenerativeAD.jl")) ||
        throw(ArgumentError("$checkout is no checkout of GenerativeAD.jl: it has no src/GenerativeAD.jl"))
    get!(LIBRARIES, realpath(checkout)) do
        project = dirname(Base.active_project())
        try
            # These are imported into Main, because that is where BSON looks for the modules of saved types.
            Core.eval(Main, :(import BSON, LinearAlgebra, OrderedCollections, ValueHistories))
            is_active = isdir(project) && realpath(project) == realpath(checkout)
            is_active ? load_whole_library() : load_portable_part(checkout)
        catch error
            error isa InterruptException && rethrow()
            throw(BridgeError(
                "cannot load GenerativeAD.jl on Julia $VERSION in the project $project. If packages are missing, " *
                "run `using Pkg; Pkg.instantiate()` in that project.\n$(sprint(showerror, error))"))
        end
    end
end

function load_whole_library()
    # The pinned CSV.jl, which reads htru2 and mammography, calls this internal function as Julia 1.5 has it. Julia 1.6
    # also wants a limit on the splitting of unions.
    if VERSION >= v"1.6" && !hasmethod(Core.Compiler.typesubtract, Tuple{Type,Type})
        @eval Core.Compiler.typesubtract(whole::Type, part::Type) = Core.Compiler.typesubtract(whole, part, 16)
    end
    Core.eval(Main, :(import GenerativeAD; GenerativeAD))
end

function load_portable_part(checkout)
    outer = Module(:Portable)
    Core.eval(outer, :(const SOURCE = $(joinpath(abspath(checkout), "src"))))
    Base.include(outer, joinpath(@__DIR__, "portable.jl"))
end

is_whole(library) = isdefined(library, :bayes_params)

function require_whole(library, purpose)
    is_whole(library) || throw(ArgumentError("$purpose needs the whole pinned library, which runs on Julia 1.5 or 1.6"))
end

"Return upstream's split of one of its own data sets. Images come as columns of pixels."
function load_split(library; dataset, keywords, seed, contamination)
    datasets = library.Datasets
    dataset in datasets.uci_datasets || require_whole(library, "$(repr(dataset)) is no Loda set. Any other set")
    # DataDeps asks before it downloads a set. With no terminal it would repeat its question a hundred times.
    may_download = stdin isa Base.TTY || haskey(ENV, "DATADEPS_ALWAYS_ACCEPT")
    data = try
        withenv((may_download ? () : ("DATADEPS_DISABLE_DOWNLOAD" => "true",))...) do
            library.load_data(dataset; seed=seed, contamination=contamination, named_tuple(keywords)...)
        end
    catch error
        may_download || nameof(typeof(error)) !== :DisabledError ? rethrow() : throw(ArgumentError(
            "$dataset has not been downloaded yet. To accept its terms of use, set DATADEPS_ALWAYS_ACCEPT=true."))
    end
    ndims(data[1][1]) == 4 ? datasets.vectorize(data) : data
end
