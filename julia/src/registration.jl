# Making our models look like GenerativeAD.jl's own, without depending on it or on StatsBase.

const STATSBASE = Base.PkgId(Base.UUID("2913bbd2-ae8a-5f71-8c99-4fb6c76f3a91"), "StatsBase")

function extend_statsbase_when_loaded()
    ccall(:jl_generating_output, Cint, ()) == 1 && return  # while a dependent package precompiles
    haskey(Base.loaded_modules, STATSBASE) && return extend_statsbase()
    push!(Base.package_callbacks, package -> package == STATSBASE && extend_statsbase())
end

function extend_statsbase()
    statsbase = Base.loaded_modules[STATSBASE]
    @eval begin
        $statsbase.fit!(model::Model, data; parameters...) = fit!(model, data; parameters...)
        $statsbase.fit!(models::AbstractVector{<:Model}, datas::AbstractVector; parameters...) =
            fit!(models, datas; parameters...)
        $statsbase.predict(model::Model, X) = predict(model, X)
    end
end

"""
    register!(GenerativeAD; Name="package.module:Class", ...)

Define `GenerativeAD.Models.PyMAF` and its like for every pyqad detector, and `PyName` for each class of your
own. Returns the new names. Upstream's models keep theirs.
"""
function register!(library::Module; own...)
    models = library.Models
    map([[name => name for name in DETECTORS]; collect(own)]) do (name, source)
        alias, type = Symbol("Py", name), Model{Symbol(source)}
        if !isdefined(models, alias)
            Core.eval(models, :(const $alias = $type))
        elseif getfield(models, alias) !== type
            throw(ArgumentError("$models.$alias is already something else; choose another name"))
        end
        alias
    end
end
