"""Working with GenerativeAD.jl, which these modules call "upstream".

`library` is the session in which Python calls it. `host` makes it the host of a study, and `natives` wraps its own
models as detectors. `experiment` is Python's side of a job that Julia drives. `result_tree` knows where each run goes
among the library's result files.
"""
