"""The path of a second device, on any machine."""

import subprocess
import sys
from pathlib import Path


def test_the_public_interface_on_a_simulated_device():
    tests = Path(__file__).with_name("on_simulated_device.py")
    command = [sys.executable, "-m", "pytest", "--quiet", "--numprocesses=0", "-p", "no:cacheprovider", str(tests)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
