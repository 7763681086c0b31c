# The values that cross the bridge, and their bytes. pyqad/bridge/transport/wire.py describes the format.

const ELEMENT_TYPES = (Float64, Float32, Int64, UInt8)
const GREETING = "pyqad-bridge "

"Convert a value to the few types that both sides know. Arrays of `ELEMENT_TYPES` are not copied."
plain(x::Union{Nothing,Bool,Float64}) = x
plain(x::Integer) = Int64(x)
plain(x::Real) = Float64(x)
plain(x::Float32) = parse(Float64, string(x))  # 1f-4 means 0.0001, not 0.000099999997
plain(x::Union{AbstractString,Symbol}) = String(x)
plain(x::Function) = String(nameof(x))  # upstream gives some activations as functions
plain(x::Tuple) = map(plain, x)
plain(x::Union{AbstractDict,NamedTuple}) = Dict{String,Any}(String(name) => plain(value) for (name, value) in pairs(x))
plain(x::AbstractVector) = Any[plain(item) for item in x]
plain(x::AbstractVector{<:Real}) = plain_array(x)
plain(x::AbstractArray{<:Real}) = plain_array(x)
plain(x) = throw(ArgumentError("a $(typeof(x)) cannot be passed to Python"))

plain_array(x::AbstractArray{T}) where {T} = convert(Array{T in ELEMENT_TYPES ? T : T <: Integer ? Int64 : Float64}, x)

named_tuple(values::AbstractDict) = (; (Symbol(name) => values[name] for name in sort!(collect(keys(values))))...)

encode(io, ::Nothing) = write(io, 'n')
encode(io, x::Bool) = write(io, x ? 't' : 'f')
encode(io, x::Int64) = write(io, 'i', x)
encode(io, x::Float64) = write(io, 'd', x)
encode(io, x::String) = write(io, 's', Int64(sizeof(x)), x)

function encode(io, x::Union{Tuple,Vector{Any}})
    write(io, x isa Tuple ? 'u' : 'l', Int64(length(x)))
    for item in x
        encode(io, item)
    end
end

function encode(io, x::Dict{String,Any})
    write(io, 'm', Int64(length(x)))
    for (name, value) in x
        encode(io, name)
        encode(io, value)
    end
end

function encode(io, x::Array{T}) where {T<:Real}
    write(io, 'a', Int64(findfirst(==(T), ELEMENT_TYPES) - 1), Int64(ndims(x)))
    write(io, Int64[reverse(size(x))...], x)
end

function decode(io)
    tag = Char(read(io, UInt8))
    tag == 'n' && return nothing
    tag == 't' && return true
    tag == 'f' && return false
    tag == 'd' && return read(io, Float64)
    number = read(io, Int64)
    tag == 'i' && return number
    tag == 's' && return String(read(io, number))
    tag == 'l' && return Any[decode(io) for _ in 1:number]
    tag == 'u' && return Tuple(Any[decode(io) for _ in 1:number])
    tag == 'm' && return Dict{String,Any}(decode(io) => decode(io) for _ in 1:number)
    tag == 'a' || error("the message holds the unknown tag $(repr(tag))")
    shape = read!(io, Vector{Int64}(undef, read(io, Int64)))
    read!(io, Array{ELEMENT_TYPES[number+1]}(undef, reverse(shape)...))
end

function send(io, message)
    content, frame = IOBuffer(), IOBuffer()
    encode(content, message)
    for block in (collect(reinterpret(UInt8, Int64[position(content)])), take!(content))
        write(frame, block, crc32c(block))
    end
    write(io, take!(frame))  # in one write, because each write to a process waits for Julia's event loop
    flush(io)
end

receive(io) = decode(read_block(io, read(read_block(io, sizeof(Int64)), Int64)))

function read_block(io, count)
    block = read!(io, Vector{UInt8}(undef, count))
    read(io, UInt32) == crc32c(block) ||
        throw(BridgeError("a message from Python is garbled: something else has written into the pipe"))
    IOBuffer(block)
end
