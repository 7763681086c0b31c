"""
    Model(name; parameters...)

A detector that lives in Python. `name` is one of pyqad's, or "package.module:Class" for your own.

A fitted model carries its state as plain bytes. So it outlives its Python, and BSON.jl can save and load it.
"""
mutable struct Model{name}
    parameters::Dict{String,Any}
    handle::Union{Handle,Nothing}
    state::Vector{UInt8}  # empty if the class cannot save itself
end

Model(name::AbstractString; parameters...) = Model{Symbol(name)}(; parameters...)

function Model{name}(; parameters...) where {name}
    keywords = plain_parameters(parameters)
    request("check"; model=name, parameters=keywords)
    Model{name}(keywords, nothing, UInt8[])
end

for name in DETECTORS
    @eval const $name = Model{$(QuoteNode(name))}
end

model_name(::Model{name}) where {name} = name

# A vector among hyperparameters is a Python list, not an array.
plain_parameters(parameters) =
    plain(Dict{Symbol,Any}(name => value isa AbstractVector ? Any[value...] : value for (name, value) in parameters))

function Base.show(io::IO, model::Model)
    keywords = ("$name=$(repr(value))" for (name, value) in pairs(named_tuple(model.parameters)))
    print(io, "PyQAD.Model(", repr(String(model_name(model))), "; ", join(keywords, ", "), ")")
end

"""
    fit!(model, data; parameters...) -> (history, niter, model, npars)
    fit!(models, datas; parameters...)

Train on `data`: GenerativeAD.jl's `(X, y)` splits, or one matrix. Matrices are features × rows. The detector
sees the training rows and the normal validation rows. It gets validation anomalies only if it asks for them, as
`AutoDetector(; max_labels=100)` does. `parameters` replace the model's own.

Given vectors, models of one shape train as one stack. If one fails, the others are fitted all the same.
"""
fit!(model::Model, data; parameters...) = only(fit!([model], [data]; parameters...))

function fit!(models::AbstractVector{<:Model}, datas::AbstractVector; parameters...)
    length(models) == length(datas) ||
        throw(DimensionMismatch("there are $(length(models)) models, but data for $(length(datas))"))
    jobs = map(models, datas) do model, data
        keywords = merge(model.parameters, plain_parameters(parameters))
        (; model=model_name(model), parameters=keywords, training_rows(data)...)
    end
    for model in models  # a failed refit must not leave the old model answering
        model.handle, model.state = nothing, UInt8[]
    end
    fits = request("fit"; jobs=jobs)
    infos = map(models, jobs, fits) do model, job, fit
        haskey(fit, "error") && return PythonError(fit)
        model.parameters, model.handle, model.state = job.parameters, Handle(fit["token"]), fit["state"]
        history = Dict{Symbol,Vector}(Symbol(name) => values for (name, values) in fit["history"])
        (history=history, niter=fit["niter"], model=model, npars=fit["npars"])
    end
    foreach(info -> info isa PythonError && throw(info), infos)
    infos
end

training_rows(X) = (X=checked_matrix(X), X_val=nothing, anomalies=nothing)

function training_rows(data::Tuple)
    length(data) >= 2 && all(part -> part isa Tuple && length(part) == 2, data) ||
        throw(ArgumentError("data must be the (X, y) pairs of training and validation rows, or one matrix"))
    rows, labels = checked_matrix(data[2][1]), vec(data[2][2])
    length(labels) == size(rows, 2) && all(in((0, 1)), labels) ||
        throw(ArgumentError("each validation column needs one label: 0 if it is normal, 1 if it is an anomaly"))
    (X=checked_matrix(data[1][1]), X_val=rows[:, labels .== 0], anomalies=rows[:, labels .== 1])
end

checked_matrix(X::AbstractMatrix{<:AbstractFloat}) = X
checked_matrix(X::AbstractMatrix{<:Real}) = Matrix{Float64}(X)
checked_matrix(X) = throw(ArgumentError("expected a features × rows matrix of numbers; got a $(typeof(X))"))

"Return one score for each column of `X`; higher is more anomalous."
predict(model::Model, X) = ask_fitted(model, "score"; X=checked_matrix(X))

"Write a fitted model to an HDF5 file that `PyQAD.load` and Python's `pyqad.load` read. This calibrates its alarms."
function save(path::AbstractString, model::Model)
    model.handle !== nothing && isempty(model.state) &&
        throw(ArgumentError("$model cannot be saved: its class needs get_state and set_state"))
    ask_fitted(model, "save"; path=abspath(path))
    nothing
end

"Ask Python about a fitted model. If that Python no longer has it, it is first restored from its state."
function ask_fitted(model::Model, operation; arguments...)
    model.handle === nothing && throw(ArgumentError("$model is not fitted; call fit! first"))
    answer = request(operation; token=model.handle.token, arguments...)
    answer === nothing || return answer
    isempty(model.state) && throw(BridgeError(
        "the Python that fitted $model is gone. Fit it again, or give its class get_state and set_state."))
    model.handle = Handle(request("restore"; model=model_name(model), parameters=model.parameters, state=model.state))
    ask_fitted(model, operation; arguments...)
end

"""
    load(path)
    load(path, "package.module:Class"; parameters...)

A saved model. A file never names code to run, so for a class of your own, say which it is.
"""
function load(path::AbstractString, name=nothing; parameters...)
    loaded = request("load"; path=abspath(path), model=name, parameters=plain_parameters(parameters))
    Model{Symbol(loaded["model"])}(loaded["parameters"], Handle(loaded["token"]), read(path))
end
