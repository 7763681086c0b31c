# Needs a Python with pyqad: see PYQAD_PYTHON. tests/bridge/ adds what takes a second process or GenerativeAD.jl.
using PyQAD, Random, Serialization, Test
using PyQAD: BridgeError, Model, PythonError, fit!, predict

ENV["PYTHONPATH"] = join(filter(!isempty, [@__DIR__, get(ENV, "PYTHONPATH", "")]), ":")

table(features, rows) = [sin(feature * row + feature) * feature for feature in 1:features, row in 1:rows]
distances(X, train; power=2) = vec(sum(abs.(X .- sum(train; dims=2) / size(train, 2)) .^ power; dims=1))
const X = table(3, 20)

function thrown(action)
    try
        action()
    catch error
        return error
    end
end

function complains(action, kind, texts...)
    error = thrown(action)
    error isa kind && all(text -> occursin(text, sprint(showerror, error)), texts)
end

@testset "PyQAD" begin
    include("wire.jl")
    include("models.jl")
    include("failures.jl")
end
