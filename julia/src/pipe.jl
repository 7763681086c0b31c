# The transport to a Python child process.

"Python could not be started, it died, or its answer was garbled."
struct BridgeError <: Exception
    message::String
end

Base.showerror(io::IO, error::BridgeError) = print(io, "BridgeError: ", error.message)

struct PythonChild
    process::Base.Process
    watchdog::Base.Process
end

# This shell waits until its input ends, which happens when Julia ends in any way. It then kills Python and all that
# Python has started.
const WATCHDOG = "read _; kill -s KILL -- \"-\$0\" 2>/dev/null"
const INSTALL_ADVICE = "Set PYQAD_PYTHON to a Python in which pyqad $PACKAGE_VERSION is installed."

function PythonChild()
    python = get(ENV, "PYQAD_PYTHON", "python3")
    # Python is detached, so that Ctrl-C reaches only Julia and an idle Python keeps its models.
    process = try
        open(pipeline(detach(`$python -m pyqad.cli._julia_server`); stderr=stderr), "r+")
    catch error
        error isa Base.IOError || rethrow()
        throw(BridgeError("cannot start $python. $INSTALL_ADVICE"))
    end
    group = process_running(process) ? getpid(process) : nothing
    group === nothing && throw(BridgeError("$python ended at once. $INSTALL_ADVICE"))
    child = PythonChild(process, open(detach(`sh -c $WATCHDOG $group`), "w"))
    try
        check_version(read_greeting(process, python), python)
    catch
        close(child)
        rethrow()
    end
    child
end

function read_greeting(process, python)
    for line in eachline(process)
        startswith(line, GREETING) && return line[length(GREETING)+1:end]
        isempty(line) || println(stderr, line)  # a launcher script may have had something to say
    end
    throw(BridgeError("$python could not start pyqad; its own message is above. $INSTALL_ADVICE"))
end

function check_version(version, python)
    version == PACKAGE_VERSION && return
    throw(BridgeError(
        "PyQAD.jl is version $PACKAGE_VERSION, but $python has pyqad $version. $INSTALL_ADVICE " *
        "Or use the PyQAD.jl that came with it: `pyqad doctor` prints its folder."))
end

function Base.close(child::PythonChild)
    close(child.watchdog.in)
    wait(child.watchdog)
    wait(child.process)
    close(child.process.in)
    close(child.process.out)
end

Base.isopen(child::PythonChild) = process_running(child.process)

function exchange(child::PythonChild, message)
    try
        send(child.process, message)
        return receive(child.process)
    catch error
        close(child)  # also after an interrupt, since the answer still to come would be taken for the next one
        error isa Union{EOFError,Base.IOError} || rethrow()
    end
    process = child.process
    cause = process.termsignal == 0 ? "exit status $(process.exitcode)" : "signal $(process.termsignal)"
    throw(BridgeError("Python died ($cause); it crashed or ran out of memory. The next call starts a new one."))
end
