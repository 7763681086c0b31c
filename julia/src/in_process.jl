# The transport within one process. This package does not depend on PythonCall, so its module is passed around.

const PYTHONCALL = Base.PkgId(Base.UUID("6099a3de-0909-46bc-b1f4-468b9a2dfc0d"), "PythonCall")

struct PythonInProcess
    pythoncall::Module
end

"Return the Python in this process, if there is one and it has pyqad."
function find_python_in_process()
    pythoncall = get(Base.loaded_modules, PYTHONCALL, nothing)
    pythoncall === nothing && return nothing
    pythoncall.pyis(pythoncall.pyimport("importlib.util").find_spec("pyqad"), pythoncall.pybuiltins.None) && return nothing
    check_version(pythoncall.pyconvert(String, pythoncall.pyimport("pyqad").__version__), "PythonCall's Python")
    PythonInProcess(pythoncall)
end

Base.isopen(::PythonInProcess) = true
Base.close(python::PythonInProcess) = (python.pythoncall.pyimport("pyqad.bridge.endpoint").OBJECTS.clear(); nothing)

function exchange(python::PythonInProcess, message)
    pythoncall = python.pythoncall
    reply = pythoncall.pyimport("pyqad.cli._julia_server").answer(to_python(pythoncall, message))
    from_python(pythoncall, reply, copy)
end

"Convert a plain value to a Python object. A d × n matrix becomes an n × d array over the same memory."
function to_python(pythoncall, x)
    converted(item) = to_python(pythoncall, item)
    x isa Tuple && return pythoncall.pytuple(map(converted, x))
    x isa Vector{Any} && return pythoncall.pylist(map(converted, x))
    x isa Dict && return pythoncall.pydict(name => converted(value) for (name, value) in x)
    x isa Array && return pythoncall.pyimport("numpy").asarray(pythoncall.Py(x)).T
    pythoncall.Py(x)
end

"""
Convert a Python object to a plain value. An array becomes a view of Python's memory, which is passed through `keep`.
Give `identity` if Python will hold the array for as long as Julia uses it, and otherwise `copy`.
"""
function from_python(pythoncall, x, keep)
    converted(item) = from_python(pythoncall, item, keep)
    kind = pythoncall.pyconvert(String, pythoncall.pytype(x).__name__)
    kind == "tuple" && return Tuple(Any[converted(item) for item in x])
    kind == "list" && return Any[converted(item) for item in x]
    kind == "dict" && return Dict{String,Any}(converted(name) => converted(x[name]) for name in x)
    kind == "ndarray" || return pythoncall.pyconvert(Any, x)
    element = only(filter(T -> lowercase(string(T)) == converted(x.dtype.name), ELEMENT_TYPES))
    address = Ptr{element}(pythoncall.pyconvert(UInt, x.ctypes.data))
    GC.@preserve x keep(unsafe_wrap(Array, address, reverse(converted(x.shape))))
end
