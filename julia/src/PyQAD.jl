"""
pyqad's Python detectors as Julia models, for GenerativeAD.jl or on their own.

```julia
model = PyQAD.MAF(; interval=(0.05, 0.1), hdim=64)
info = PyQAD.fit!(model, data)
scores = PyQAD.predict(info.model, data[3][1])
```

Python is the program that `PYQAD_PYTHON` names, else `python3`. The package keeps to Julia 1.5 and its
standard library, so that it fits into GenerativeAD.jl's pinned environment.
"""
module PyQAD

import Logging, Random
using CRC32c: crc32c

const PROJECT_FILE = joinpath(dirname(@__DIR__), "Project.toml")
include_dependency(PROJECT_FILE)
const PACKAGE_VERSION = String(match(r"^version = \"(.*)\""m, read(PROJECT_FILE, String))[1])

include("wire.jl")
include("pipe.jl")
include("in_process.jl")
include("requests.jl")
include("detectors.jl")
include("models.jl")
include("registration.jl")
include("serving.jl")

include("upstream/library.jl")
include("upstream/syntax.jl")
include("upstream/scripts.jl")
include("upstream/natives.jl")
include("upstream/results.jl")
include("upstream/operations.jl")
include("upstream/experiment.jl")

__init__() = extend_statsbase_when_loaded()

end
