import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mirage_shared.stopping import sigterm_as_interrupt

CACHE = Path(__file__).parents[1] / "fixtures/format-1"
COMMANDS = [["stage1_extract", "--help"], ["stage2_decode", "info", "--cache", CACHE, "--format", "json"]]


def errors_of(command, output):
    done = subprocess.run([sys.executable, "-m", *command], stdout=output, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_output_gets_one_message(command):
    with Path("/dev/full").open("w") as full:
        (line,) = errors_of(command, full).splitlines()
    assert line.startswith("Error: Cannot write the output: No space left")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert errors_of(COMMANDS[0], closed) == ""


def test_a_programs_own_handler_and_its_other_threads_are_left_alone():
    handler = sigterm_as_interrupt()(lambda: signal.getsignal(signal.SIGTERM))
    with ThreadPoolExecutor() as thread:
        assert thread.submit(handler).result() is signal.SIG_DFL
    signal.signal(signal.SIGTERM, print)
    try:
        assert handler() is signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
