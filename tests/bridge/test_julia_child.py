"""Python drives Julia over the pipe."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from julias import find_julias, have_ended, require, wait_until

from pyqad.bridge import GenerativeAD, JuliaError
from pyqad.bridge.locations import chosen_julia
from pyqad.bridge.transport import wire
from pyqad.bridge.transport.pipe import JuliaProcess
from pyqad.bridge.transport.routes import OLDEST_FOR_JULIACALL
from pyqad.bridge.transport.wire import plain

SERVING = str(Path(__file__).with_name("serving.jl"))
BUSY = "write(x, string(getpid())); while true end"


@pytest.fixture(scope="module", params=find_julias() or [None])
def julia(request):
    return require(request.param)


@pytest.fixture(scope="module")
def child(julia):
    child = JuliaProcess([julia, "--startup-file=no", SERVING], {})
    yield child
    child.close()


def evaluate(child, code, x=None):
    reply = child.exchange(plain({"operation": code, "arguments": {"x": x}}))
    return reply.get("error") or reply["value"]


def test_values_come_back_as_they_went(child):
    value = {"ž": [None, True, False, -(2**63), 0.1, float("inf"), "", "a\0\n$(b)", (1, ("x",)), [], {}]}
    assert repr(evaluate(child, "x", value)) == repr(value)
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    for array in (square, square.T, np.zeros((0, 3)), np.arange(600_000).reshape(-1, 3)):
        np.testing.assert_array_equal(evaluate(child, "x", array), array, strict=True)
    assert evaluate(child, "x[:, 1]", square).tolist() == [0, 1, 2]  # our row is Julia's column


def test_an_exception_arrives_with_its_backtrace(child):
    error = evaluate(child, '@noinline culprit() = error("no luck today"); culprit()')
    assert "no luck today" in error
    assert "culprit()" in error


def test_output_is_shown_and_cannot_corrupt_the_pipe(child, capsys):
    code = 'print("x"^200_000); println(stderr, "warned"); for step in 1:500; @info "step $step" end; eof(stdin)'
    assert evaluate(child, code) is True
    shown = capsys.readouterr().err
    assert shown.count("x") == 200_000
    assert "warned" in shown
    assert "step 1\n" in shown
    assert shown.count("step") < 100


def test_a_death_is_an_error_and_the_next_call_starts_again(child):
    first = evaluate(child, "getpid()")
    with pytest.raises(JuliaError, match=r"(?s)died \(exit status 3\).*last words"):
        evaluate(child, 'run(`sleep 600`; wait=false); println("last words"); exit(3)')
    assert evaluate(child, "getpid()") != first


def test_a_crash_is_reported_by_its_cause(child):
    with pytest.raises(JuliaError, match=r"died \(signal 6, Abort") as raised:
        evaluate(child, 'println(stderr, "the cause"); ccall(:abort, Cvoid, ())')
    after_the_cause = str(raised.value).split("the cause\n")[1]
    assert len(after_the_cause.splitlines()) <= 2  # the signal, and the expression that was running


def test_a_garbled_message_is_an_error_in_both_directions(child, monkeypatch):
    with pytest.raises(ConnectionError, match="garbled"):
        evaluate(child, 'pipe = fdio(parse(Int, ARGS[end])); write(pipe, "noise"); flush(pipe)')
    monkeypatch.setattr(wire, "_checksum", lambda _: b"oops")
    with pytest.raises(JuliaError, match="garbled"):
        evaluate(child, "1")


def test_ctrl_c_stops_julia(child, tmp_path):
    marker = tmp_path / "busy"
    julia = psutil.Process(evaluate(child, "getpid()"))

    def interrupt():
        wait_until(marker.exists)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        evaluate(child, BUSY, marker)
    signal.signal(signal.SIGINT, previous)
    assert have_ended([julia])


def test_julia_does_not_outlive_a_killed_python(julia, tmp_path):
    marker = tmp_path / "busy"
    message = {"operation": BUSY, "arguments": {"x": str(marker)}}
    call = f"JuliaProcess({[julia, SERVING]!r}, {{}}).exchange({message!r})"
    code = f"from pyqad.bridge.transport.pipe import JuliaProcess; {call}"
    with subprocess.Popen([sys.executable, "-c", code]) as python:
        try:
            wait_until(lambda: marker.exists() or python.poll() is not None)
            children = psutil.Process(python.pid).children(recursive=True)
        finally:
            python.kill()
    assert children
    wait_until(lambda: have_ended(children))


def test_mismatched_halves_say_what_to_do(child, monkeypatch):
    child.close()
    monkeypatch.setattr(wire, "GREETING", b"pyqad-bridge 99.0\n")
    with pytest.raises(JuliaError, match="Update the PyQAD"):
        evaluate(child, "1")


def test_a_checkout_without_its_packages_says_what_to_do(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/GenerativeAD.jl").touch()
    old = [julia for julia in find_julias() if chosen_julia(julia).version < OLDEST_FOR_JULIACALL]
    if not old:
        pytest.skip("needs a Julia before 1.10: for a current one, juliapkg would install packages")
    with GenerativeAD(tmp_path, old[0]) as library, pytest.raises(JuliaError, match=r"Pkg\.instantiate"):
        library.load_data("iris")
