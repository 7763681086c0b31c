# A Julia user's session with the real, pinned library. Arguments: the folder of PyQAD.jl, and one for results.
push!(LOAD_PATH, ARGS[1])
using PyQAD, GenerativeAD, BSON, Test
using StatsBase: fit!, predict

const Evaluation = GenerativeAD.Evaluation
const datadir = ARGS[2]
experiment(arguments) = PyQAD.run_experiment([split(arguments); "--datadir"; datadir])
results(folder) = filter(path -> !startswith(basename(path), "model"), Evaluation.collect_files(joinpath(datadir, folder)))

# Upstream's hook for parameters that depend on the data.
GenerativeAD.edit_params(data::Tuple, parameters::NamedTuple{(:power,)}) = (power=size(data[1][1], 1),)

@testset "a session" begin
    @testset "our models act like upstream's" begin
        native = GenerativeAD.Models.MAF
        PyQAD.register!(GenerativeAD)
        @test GenerativeAD.Models.MAF === native
        data = GenerativeAD.load_data("iris"; seed=1)
        parameters = (nflows=2, hdim=16, lr=1f-3, act_loc="relu", bn=true, wreg=1f-6, init_seed=1, max_iter=30)
        model = GenerativeAD.Models.PyMAF(; idim=4, parameters...)
        info = fit!(model, data; max_train_time=82800, patience=200, check_interval=10, parameters...)
        scores = predict(info.model, data[3][1])
        @test length(scores) == length(data[3][2]) && info.niter == 30
        BSON.bson(joinpath(datadir, "model.bson"), Dict(:model => info.model, :X => data[3][1], :scores => scores))
    end

    @testset "our models take what upstream's scripts sample" begin
        data = GenerativeAD.load_data("wine"; seed=1)
        scripts = (maf=:MAF, real_nvp=:RealNVP, sptn=:SPTN, DeepSVDD=:DeepSVDD, ae=:Autoencoder, knn=:KNN, ocsvm=:OCSVM)
        for (name, ours) in [pairs(scripts)..., :lof => :LOF, :if => :IForest]
            path = joinpath(pkgdir(GenerativeAD), "scripts", "experiments_tabular", "$name.jl")
            scope = PyQAD.load_script(GenerativeAD, path).scope
            draws = [Base.invokelatest(scope.sample_params) for _ in 1:6]
            short = ours in (:KNN, :OCSVM, :LOF, :IForest) ? () : (max_iter=2,)
            models = [PyQAD.Model{ours}(; idim=13, parameters..., short...) for parameters in draws]
            infos = fit!(models, fill(data, 6))
            @test all(info -> length(predict(info.model, data[3][1])) == length(data[3][2]), infos)
        end
    end

    @testset "intervals and tiny values do not collide" begin
        for interval in ("0:1", "0.05:0.1"), wreg in ("0", "1e-6")
            @test experiment("3 wine random 0.0 --model maf --interval $interval --fix wreg=$wreg --fix max_iter=20") == 0
        end
        stats = reduce(vcat, [Evaluation.compute_stats(BSON.load(path)) for path in results("experiments/tabular")])
        @test size(stats, 1) == 12 && length(unique(zip(stats.modelname, stats.parameters))) == 4
        table = Evaluation.rank_table(Evaluation.aggregate_stats_mean_max(stats))
        @test sort(names(table)) == ["dataset", "pyqad-MAF-0-1", "pyqad-MAF-0.05-0.1"]
    end

    @testset "a class of the user's runs once for each edited configuration" begin
        folder = "experiments/tabular_contamination-0.05/pyqad-Distance/iris"
        @test experiment("1 iris random 0.05 --model user_models:Distance") == 0
        stray = touch(joinpath(datadir, folder, "seed=1", "notes.txt"))
        @test experiment("2 iris random 0.05 --model user_models:Distance") == 0
        rm(stray)
        @test experiment("2 iris random 0.05 --model user_models:Distance") == 0
        @test [BSON.load(path)[:parameters].power for path in results(folder)] == [4, 4]
    end

    @testset "failures" begin
        @test experiment("1 iris --model user_models:Unruly --fix act=complain") == 1
        @test experiment("1 iris --model knn --interval 0:1") == 2
    end

    @testset "Bayesian sampling" begin
        for _ in 1:6
            @test experiment("2 haberman bayes 0.0 --model ocsvm") == 0
        end
        cache = GenerativeAD.load_bayes_cache(dirname(only(Evaluation.collect_files(joinpath(datadir, "bayes_caches")))))
        @test length(results("experiments_bayes")) == 12
        # An entry with no runs would be a proposal whose results the optimiser never saw.
        @test [length(entry.runs) for entry in values(cache)] == fill(2, 6)
    end
end
