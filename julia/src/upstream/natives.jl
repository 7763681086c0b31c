# How upstream's own models are built, fitted and scored.
# Their search spaces are in pyqad/bridge/generativead/natives.py.

struct Native
    constructor::Symbol  # in GenerativeAD.Models
    fit::Function  # (Models, constructor, data, parameters) -> (score, histories, niter, npars)
end

function fit_knn(models, constructor, data, parameters)
    model = constructor(; k=parameters.k, v=Symbol(parameters.distance))
    models.StatsBase.fit!(model, data[1][1])
    (score=X -> models.StatsBase.predict(model, X), histories=(), niter=0, npars=0)
end

function fit_sklearn(models, constructor, data, parameters)
    model = constructor(; parameters...)
    models.StatsBase.fit!(model, data[1][1])
    (score=X -> models.StatsBase.predict(model, X), histories=(), niter=0, npars=0)
end

function fit_density(models, constructor, data, parameters)
    parameters = for_flux(data, parameters)
    history, niter, model, npars = models.StatsBase.fit!(constructor(; parameters...), data; parameters...)
    (score=X -> models.StatsBase.predict(model, X), histories=(history,), niter=niter, npars=npars)
end

fit_sptn(models, constructor, data, parameters) =
    fit_density(models, constructor, data, merge(parameters, (sharing=Symbol(parameters.sharing),)))

function fit_svdd(models, constructor, data, parameters)
    parameters = for_flux(data, parameters)
    histories, model, npars, niter = models.StatsBase.fit!(constructor(; parameters...), data, parameters)
    (score=X -> models.anomaly_score_gpu(model, X), histories=histories, niter=niter, npars=npars)
end

for_flux(data, parameters) =
    merge(map(value -> value isa Float64 ? Float32(value) : value, parameters), (idim=size(data[1][1], 1),))

const NATIVES = Dict(
    "knn" => Native(:knn_constructor, fit_knn),
    "MAF" => Native(:MAF, fit_density),
    "RealNVP" => Native(:RealNVPFlow, fit_density),
    "sptn" => Native(:SPTN, fit_sptn),
    "DeepSVDD" => Native(:svdd_constructor, fit_svdd),
    "ocsvm" => Native(:OCSVM, fit_sklearn),
    "lof" => Native(:LOF, fit_sklearn),
    "if" => Native(:IForest, fit_sklearn),
)

"Return each series of the `MVHistory`s by its name. Its steps get that name with `_step` added."
function history_vectors(histories)
    vectors = Dict{String,Any}()
    for history in histories, name in keys(history)
        vectors["$(name)_step"], vectors["$name"] = get(history, name)
    end
    vectors
end
