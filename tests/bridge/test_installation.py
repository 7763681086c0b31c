"""The first use of a current Julia, with the real juliapkg and a pretended Julia, and the reports of failures."""

import os
import tomllib

import pytest

from pyqad.bridge import GenerativeAD, JuliaError, installation
from pyqad.bridge.installation import required_packages
from pyqad.bridge.transport.crashes import describe_death
from pyqad.cli import main

JULIA = r"""#!/bin/sh
case "$*" in
    --version) echo julia version 1.12.5 ;;
    *Libdl*) printf 'libjulia\0bin' ;;
    *Pkg.add*)
        [ -z "$FAILURE" ] || { printf 'ERROR: %s\nStacktrace:\n [1] add()\n   @ Pkg API.jl:1\n' "$FAILURE"; exit 1; }
        touch "${1#--project=}/Manifest.toml" ;;
    *PyQAD.serve*) echo "serving with $1"; exit 7 ;;
esac
"""


@pytest.fixture
def depot(tmp_path, monkeypatch):
    """A checkout, a Julia, an empty depot, and a package that asks juliapkg for OpenSSL as juliacall does."""
    pytest.importorskip("juliapkg")
    for variable in [name for name in os.environ if name.startswith("PYTHON_JULIA")]:
        monkeypatch.delenv(variable)
    openssl = '{"packages": {"OpenSSL_jll": {"uuid": "458c3c95-2e84-50aa-8efc-19380b2a3a95", "version": "3.0"}}}'
    for name, text in {"julia": JULIA, "src/GenerativeAD.jl": "", "site/other/juliapkg.json": openssl}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "julia").chmod(0o700)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("PYQAD_JULIA", str(tmp_path / "julia"))
    monkeypatch.setenv("PYQAD_GENERATIVEAD", str(tmp_path))
    monkeypatch.setenv("JULIA_DEPOT_PATH", str(tmp_path / "a $(depot)"))
    return tmp_path / "a $(depot)"


def failure_of_first_call():
    with GenerativeAD() as library, pytest.raises(JuliaError) as raised:
        library.load_data("iris")
    return str(raised.value)


def test_only_our_packages_are_installed_and_doctor_knows_when(depot, capsys):
    assert main(["doctor"]) == 1
    assert "PROBLEM packages     not installed yet" in capsys.readouterr().out
    assert not depot.exists()

    served = failure_of_first_call()
    (project,) = depot.glob("environments/pyqad-*")
    assert served.endswith(f"serving with --project={project}")
    assert sorted(tomllib.loads((project / "Project.toml").read_text())["deps"]) == required_packages()
    assert main(["doctor"]) == 0
    assert "note    library" in capsys.readouterr().out


def test_a_failed_install_is_reported_by_its_cause_and_tried_again(depot, monkeypatch, capsys):
    monkeypatch.setenv("FAILURE", "Unsatisfiable requirements")
    assert main(["doctor", "--load"]) == 1
    printed = capsys.readouterr().out
    assert "PROBLEM library" in printed
    assert "ERROR: Unsatisfiable requirements" in printed
    assert "PROBLEM packages" in printed
    assert "API.jl" not in printed
    assert "Traceback" not in printed

    monkeypatch.delenv("FAILURE")
    assert "serving with" in failure_of_first_call()


def test_an_offline_first_use_says_that_it_must_be_online(depot, monkeypatch):
    monkeypatch.setenv("PYTHON_JULIAPKG_OFFLINE", "yes")
    assert "Run once without PYTHON_JULIAPKG_OFFLINE" in failure_of_first_call()


def test_new_requirements_get_a_new_project(depot, tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "REQUIREMENTS", requirements := tmp_path / "juliapkg.json")
    projects = []
    for text in ('{"julia": "1.10"}', '{"julia": "1.10"}', '{"julia": "1.12"}'):
        requirements.write_text(text)
        projects.append(installation.Installation(None).project)
    assert projects[0] == projects[1] != projects[2]


def test_a_relative_project_lies_in_the_working_folder(depot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHON_JULIAPKG_PROJECT", "packages")
    assert failure_of_first_call().endswith(f"serving with --project={tmp_path / 'packages'}")


def test_a_wrong_setting_of_juliapkg_is_named(depot, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON_JULIAPKG_OFFLINE", "1")
    assert failure_of_first_call().endswith("cannot start: PYTHON_JULIAPKG_OFFLINE must be one of: yes, no")

    monkeypatch.delenv("PYQAD_JULIA")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHON_JULIAPKG_EXE", str(tmp_path / "nothing"))
    with pytest.raises(FileNotFoundError, match="which PYTHON_JULIAPKG_EXE names"):
        GenerativeAD()


FRAMES = """ijl_errorf at /src/rtutils.c:77
dlopen at ./libdl.jl:116 [inlined]
top-level scope at /a folder/run.jl:3
unknown function (ip: 0x7f08bea45249)
_start at python (unknown line)
"""


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (1, "fatal: error thrown and no exception handler available.\nlibssl.so.3: version `OPENSSL_3.2.0' not found"),
        (-6, "an assertion failed at model.c:12\n[12] signal 6 (-6): Aborted"),
    ],
)
def test_the_frames_of_a_crash_are_left_out(status, cause):
    report = describe_death(status, f"{cause}\n{FRAMES * 200}Allocations: 1 (Pool: 1; Big: 0); GC: 0\n")
    assert report.partition("\n")[2] == cause


def test_a_long_error_keeps_its_first_and_last_lines():
    lines = describe_death(1, "progress\nERROR: the cause\n" + "detail\n" * 100 + "the advice\n").splitlines()
    assert (lines[1], lines[-1], len(lines)) == ("ERROR: the cause", "the advice", 22)


def test_a_killed_julia_suggests_memory():
    assert "out of memory" in describe_death(-9, "")
