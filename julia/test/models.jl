@testset "a class of the user's scores columns as rows" begin
    for train in (X, table(4, 4), Float32.(X), table(20, 3)', view(X, :, 1:2:20), round.(Int, 9X), table(3, 200_000))
        info = fit!(Model("user_models:Distance"; power=3), train)
        @test keys(info) == (:history, :niter, :model, :npars)
        @test predict(info.model, train) ≈ distances(train, train; power=3) rtol = 1e-5
    end
end

@testset "a detector sees its parameters, normal validation rows, and their anomalies only if it asks" begin
    train = Float32.(X)
    data = ((train, zeros(20)), ([1.0 2 3; 4 5 6; 7 8 9], Float32[0, 1, 0]), (X, ones(20)))
    model = Model("user_models:Witness"; idim=3, lr=1f-4, sharing=:dense, f=identity, pair=(1, 0.5), sizes=[1, 2], n=1)
    seen = fit!(model, data; patience=20, n=nothing, text="ž\$(x)\"").history
    @test String(UInt8.(seen[:parameters])) ==
          "[('f', 'identity'), ('lr', 0.0001), ('n', None), ('pair', (1, 0.5)), ('sharing', 'dense'), " *
          "('sizes', [1, 2]), ('text', 'ž\$(x)\"')]"
    @test seen[:shape] == [20, 3]
    @test seen[:itemsize] == [4]
    @test seen[:X_val] == [1, 4, 7, 3, 6, 9]
    @test train == Float32.(X)
    @test !haskey(seen, :anomalies)
    @test fit!(model, data; max_labels=5).history[:anomalies] == [2, 5, 8]
end

@testset "a model outlives its Python if its class has a state" begin
    saved, unsaved = (fit!(Model("user_models:$name"; power=1), X).model for name in ("SavedDistance", "Distance"))
    path, buffer = joinpath(mktempdir(), "model.h5"), IOBuffer()
    PyQAD.save(path, saved)
    serialize(buffer, saved)
    @test complains(() -> PyQAD.save(path, unsaved), ArgumentError, "get_state")
    PyQAD.stop()
    for model in (saved, deserialize(seekstart(buffer)), PyQAD.load(path, "user_models:SavedDistance"; power=1))
        @test predict(model, X) ≈ distances(X, X; power=1)
    end
    @test complains(() -> predict(unsaved, X), BridgeError, "Fit it again")
    @test complains(() -> PyQAD.load(path), PythonError, "user_models:SavedDistance")
end

@noinline fit_and_forget(count) = foreach(_ -> fit!(Model("user_models:Distance"), X), 1:count)
@noinline copy_of_a_fit() = deepcopy(fit!(Model("user_models:Distance"), X).model)

@testset "models are freed when Julia drops them" begin
    kept = copy_of_a_fit()
    GC.gc()
    before = PyQAD.status().objects
    GC.enable(false)
    fit_and_forget(5)
    @test PyQAD.status().objects >= 6
    GC.enable(true)
    GC.gc()
    @test PyQAD.status().objects <= before
    @test predict(kept, X) ≈ distances(X, X)
end

module Library
module Models
const MAF = :native
const PyTaken = :native
end
end

@testset "registering displaces nothing" begin
    @test :PyMine in PyQAD.register!(Library; Mine="user_models:Distance")
    @test :PyMAF in PyQAD.register!(Library)
    @test complains(() -> PyQAD.register!(Library; Taken="user_models:Distance"), ArgumentError, "PyTaken")
    @test @eval Library.Models.MAF === :native && Library.Models.PyMAF === PyQAD.MAF
    @test predict(fit!(@eval(Library.Models.PyMine)(; idim=3), X).model, X) ≈ distances(X, X)
end
