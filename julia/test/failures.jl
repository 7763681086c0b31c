unruly(act) = Model("user_models:Unruly"; act=act)

@testset "bad input names its cause" begin
    model = Model("user_models:Distance")
    @test complains(() -> predict(model, X), ArgumentError, "not fitted")
    @test complains(() -> fit!(model, [1.0, 2.0]), ArgumentError, "features × rows")
    @test complains(() -> fit!(model, (X, zeros(20))), ArgumentError, "(X, y) pairs")
    @test complains(() -> fit!(model, ((X, zeros(20)), (X, -ones(20)))), ArgumentError, "0 if it is normal")
    @test complains(() -> fit!([model], [X, X]), DimensionMismatch, "1 models")
    @test complains(() -> Model("user_models:Distance"; powr=1), PythonError, "powr")
    @test complains(() -> Model("user_models:Distance"; power=1im), ArgumentError, "cannot be passed")
    @test complains(() -> Model("no_such_module:Class"), PythonError, "PYTHONPATH")
end

@testset "a Python exception arrives with its traceback, and fails one model" begin
    pid = PyQAD.status().pid
    models = [unruly(:complain), Model("user_models:Distance")]
    @test complains(() -> fit!(models, [X, X]), PythonError, "ArithmeticError: no luck today", "in complain")
    @test predict(models[2], X) ≈ distances(X, X)
    @test PyQAD.status().pid == pid
end

if PyQAD.status().transport == :pipe
    @testset "output cannot corrupt the pipe" begin
        @test predict(fit!(unruly(:chatter), X).model, X) ≈ distances(X, X)
    end

    @testset "a death is an error, and the next call starts a new Python" begin
        pid = PyQAD.status().pid
        @test complains(() -> fit!(unruly(:crash), X), BridgeError, "Python died (signal 9)")
        @test PyQAD.status().pid != pid
    end

    @testset "a garbled answer is an error, and the next call starts a new Python" begin
        @test complains(() -> fit!(unruly(:garble), X), BridgeError, "garbled")
        @test PyQAD.status().objects == 0
    end

    @testset "a missing or unsuitable Python says what to do" begin
        PyQAD.stop()
        launcher = joinpath(mktempdir(), "python")
        start(script) = withenv("PYQAD_PYTHON" => launcher) do
            script === nothing || (write(launcher, "#!/bin/sh\n$script\n"); chmod(launcher, 0o700))
            PyQAD.status()
        end
        python = "'$(get(ENV, "PYQAD_PYTHON", "python3"))'"
        newer = "import pyqad; pyqad.__version__ = \"99.0\"; from pyqad.cli._julia_server import main; main()"
        @test complains(() -> start(nothing), BridgeError, "cannot start", "PYQAD_PYTHON")
        @test complains(() -> start("exec $python -I -S \"\$@\""), BridgeError, "could not start pyqad", "PYQAD_PYTHON")
        @test complains(() -> start("exec $python -c '$newer'"), BridgeError, "has pyqad 99.0", "pyqad doctor")
        @test start("printf 'a banner'; $python \"\$@\"").version == PyQAD.PACKAGE_VERSION
        PyQAD.stop()
    end
end
