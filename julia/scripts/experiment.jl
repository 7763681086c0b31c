# One GenerativeAD.jl experiment with a Python model:
#     julia --project=CHECKOUT experiment.jl MAX_SEED DATASET SAMPLING CONTAMINATION --model maf --interval 0.05:0.1
push!(LOAD_PATH, dirname(@__DIR__))  # so that upstream's environment stays as it is
import PyQAD

exit(PyQAD.run_experiment(ARGS))
