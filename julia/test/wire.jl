function random_value(rng, depth)
    leaves = Any[nothing, rand(rng, Bool), rand(rng, Int64), randn(rng), randstring(rng, "až\0", rand(rng, 0:5))]
    push!(leaves, rand(rng, rand(rng, PyQAD.ELEMENT_TYPES), rand(rng, 0:3), rand(rng, 0:3)))
    depth == 0 && return rand(rng, leaves)
    items = Any[random_value(rng, rand(rng, 0:depth-1)) for _ in 1:rand(rng, 1:4)]
    rand(rng, Bool) ? items : Dict{String,Any}(string(index) => item for (index, item) in enumerate(items))
end

@testset "a message arrives whole or not at all" begin
    rng = MersenneTwister(0)
    failure(bytes) = thrown(() -> PyQAD.receive(IOBuffer(bytes)))
    for _ in 1:30
        message, buffer = random_value(rng, 3), IOBuffer()
        PyQAD.send(buffer, message)
        frame = take!(buffer)
        @test PyQAD.receive(IOBuffer(frame)) == message
        @test all(count -> failure(frame[1:count]) isa EOFError, 0:length(frame)-1)
        # Never an EOFError: on a live pipe, that would be a wait for bytes that do not come.
        @test all(eachindex(frame)) do index
            garbled = copy(frame)
            garbled[index] ⊻= rand(rng, 0x01:0xff)
            failure(garbled) isa BridgeError
        end
    end
end
