# Calling Python over either transport, and freeing the objects that it keeps for Julia.

"An exception in Python. `kind` is the name of its class."
struct PythonError <: Exception
    kind::String
    traceback::String
end

PythonError(reply::Dict) = PythonError(reply["kind"], reply["error"])
Base.showerror(io::IO, error::PythonError) = print(io, "PythonError: ", error.kind, "\n", rstrip(error.traceback))

const TRANSPORT = Ref{Any}(nothing)
const TRANSPORT_LOCK = ReentrantLock()
const DROPPED = String[]
const DROPPED_LOCK = Threads.SpinLock()

"Names an object in Python, which is freed with the first request after the handle is collected."
mutable struct Handle
    token::String
    Handle(token) = finalizer(drop, new(token))
end

Base.deepcopy_internal(handle::Handle, ::IdDict) = handle

function drop(handle::Handle)
    # A finalizer may not wait, so it tries again at the next collection.
    trylock(DROPPED_LOCK) || return finalizer(drop, handle)
    push!(DROPPED, handle.token)
    unlock(DROPPED_LOCK)
end

function transport()
    if TRANSPORT[] === nothing || !isopen(TRANSPORT[])
        stop()
        in_process = haskey(ENV, "PYQAD_PYTHON") ? nothing : find_python_in_process()
        TRANSPORT[] = in_process === nothing ? PythonChild() : in_process
    end
    TRANSPORT[]
end

function request(operation::String; arguments...)
    message = Dict{String,Any}("operation" => operation, "arguments" => plain(arguments))
    reply = lock(TRANSPORT_LOCK) do
        message["dropped"] = lock(() -> Any[pop!(DROPPED) for _ in 1:length(DROPPED)], DROPPED_LOCK)
        exchange(transport(), message)
    end
    haskey(reply, "error") ? throw(PythonError(reply)) : reply["value"]
end

"End Python and free its models. The next call starts it again."
function stop()
    lock(TRANSPORT_LOCK) do
        TRANSPORT[] === nothing || close(TRANSPORT[])
        TRANSPORT[] = nothing
    end
end

"Tell which Python answers, over which transport, and how many objects it keeps for Julia."
function status()
    found = named_tuple(request("status"))
    merge(found, (transport=TRANSPORT[] isa PythonChild ? :pipe : :in_process,))
end
