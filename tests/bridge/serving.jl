# A Julia child that needs no library. Its operations are Julia code, which sees the arguments as `x`.
push!(LOAD_PATH, joinpath(@__DIR__, "..", "..", "julia"))
import PyQAD

PyQAD.serve() do code, arguments
    global x = get(arguments, "x", nothing)
    include_string(Main, code, "request.jl")
end
