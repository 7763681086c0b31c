# Answering a Python that drives Julia. `handle(operation, arguments)` does the work.

function answer(handle, message)
    try
        value = Logging.with_logger(SparseLogger(Logging.current_logger())) do
            Base.invokelatest(handle, message["operation"], message["arguments"])
        end
        Dict{String,Any}("value" => plain(value))
    catch error
        # The error may be of a package that was loaded after this function began.
        Dict{String,Any}("error" => Base.invokelatest(sprint, showerror, error, catch_backtrace(); context=:limit => true))
    end
end

"Answer requests until Python hangs up. The last two arguments of the process are the pipe's descriptors."
function serve(handle)
    requests, replies = (fdio(parse(Int, descriptor)) for descriptor in ARGS[end-1:end])
    println(replies, GREETING, PACKAGE_VERSION)
    flush(replies)
    while !eof(requests)
        reply = answer(handle, receive(requests))
        foreach(flush, (stdout, stderr))
        send(replies, reply)
    end
end

"Return a function for juliacall to call with each request. Python holds the request's arrays until it returns."
function server_in_process(handle)
    pythoncall = Base.loaded_modules[PYTHONCALL]
    pythoncall.pyfunc(message -> to_python(pythoncall, answer(handle, from_python(pythoncall, message, identity))))
end

"Upstream logs every training step and every file. This logger passes each kind of message on only now and then."
struct SparseLogger <: Logging.AbstractLogger
    parent::Logging.AbstractLogger
end

const SECONDS_BETWEEN_MESSAGES = 10
const LAST_LOGGED = Dict{Any,Float64}()

Logging.min_enabled_level(logger::SparseLogger) = Logging.min_enabled_level(logger.parent)
Logging.shouldlog(logger::SparseLogger, arguments...) = Logging.shouldlog(logger.parent, arguments...)

function Logging.handle_message(logger::SparseLogger, level, message, source, group, id, file, line; values...)
    # While `compute_stats` samples a curve, EvalMetrics.jl lists the rates that it has rounded, for nearly every run.
    occursin(r"^The closest \w+ feasible", string(message)) && return
    kind, pause = level >= Logging.Warn ? (string(message), Inf) : (id, SECONDS_BETWEEN_MESSAGES)
    haskey(LAST_LOGGED, kind) && time() - LAST_LOGGED[kind] < pause && return
    LAST_LOGGED[kind] = time()
    Logging.handle_message(logger.parent, level, message, source, group, id, file, line; values...)
end
