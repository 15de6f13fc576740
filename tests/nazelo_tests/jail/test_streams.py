"""Input and output without a terminal."""

import os
import random
import re
import signal
import socket
import subprocess
from pathlib import Path

from blake3 import blake3

from tests.nazelo_tests.jail.sandbox import eventually, processes_with


def test_streams_are_binary_safe_and_accounted_for(sandbox):
    data = random.Random(1).randbytes(3_000_000)
    run = sandbox.run("cat > /dev/stdout; printf 'a\\377\\r\\n' > /dev/stderr", input=data, text=False)
    assert (run.stdout == data, run.stderr) == (True, b"a\xff\r\n")
    output = run.payload("nazelo.workload.output")
    assert (output["stdout"]["bytes"], output["stdout"]["blake3"]) == (len(data), blake3(data).hexdigest())
    assert "[2997952 bytes left out]" in output["stdout"]["excerpt"]
    assert output["stderr"]["excerpt"] == "a\ufffd\r\n"


def test_excerpts_can_be_turned_off(user_sandbox):
    output = user_sandbox.run("echo private", excerpts=False).payload("nazelo.workload.output")["stdout"]
    assert (output["bytes"], output["excerpt"]) == (8, None)


def test_large_output_passes_in_flat_memory(user_sandbox):
    size = 300_000_000
    with user_sandbox.running(f"head -c {size} /dev/zero; cat", text=False, bufsize=0) as run:
        received = 0
        while received < size and (chunk := run.process.stdout.read(1 << 20)):
            received += len(chunk)
        peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{run.process.pid}/status").read_text())[1]
    assert received == size
    assert int(peak_kb) < 60 * 1024


def test_slow_reader_holds_the_workload_back_and_loses_nothing(user_sandbox):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)  # As Node leaves its pipes.
    with open(reader, "rb") as output, user_sandbox.running("head -c 5000000 /dev/zero; touch done", stdout=writer):
        os.close(writer)
        output.peek(1)
        assert not eventually((user_sandbox.workspace / "done").exists, seconds=0.2)
        assert len(output.read()) == 5_000_000
    assert (user_sandbox.workspace / "done").exists()


def test_closed_reader_gives_the_workload_its_sigpipe(sandbox):
    with sandbox.running(["yes"]) as run:
        run.process.stdout.read(10)
        run.process.stdout.close()
        run.process.stdout = None
    assert (run.returncode, run.stderr, run.result.message) == (128 + signal.SIGPIPE, "", None)


def test_reader_that_never_reads_does_not_outlast_a_signal(user_sandbox):
    with user_sandbox.running(["yes", "never-read"]) as run:
        assert eventually(lambda: processes_with("yes\0never-read")) and run.process.stdout.read(1)
        run.process.terminate()
        assert run.process.wait(20) == 128 + signal.SIGTERM


def test_output_that_cannot_be_written_is_reported(user_sandbox):
    with open("/dev/full", "wb") as full:
        run = user_sandbox.run("echo lost", stdout=full)
    assert run.result.message == "the workload's stdout could not be written: No space left on device"


def test_closed_standard_streams_are_empty_ones(user_sandbox):
    run = user_sandbox.run("cat; echo out; echo err >&2", through=["sh", "-c", 'exec "$@" <&- >&-', "sh"])
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "err\n")


def test_file_on_stdin_cannot_be_changed_and_is_read_no_further_than_needed(sandbox):
    file = sandbox.account.write(sandbox.account.home / "input", "one\ntwo\n")
    script = "read line; echo $line; (echo changed > /proc/self/fd/0) 2>/dev/null"
    with file.open("rb", buffering=0) as source:
        assert sandbox.run("read line; echo $line", stdin=source).stdout == "one\n"
        assert source.read() == b"two\n"
        source.seek(0)
        sandbox.run(script, stdin=source)
        assert file.read_text() == "one\ntwo\n"
        sandbox.control(script, stdin=source)
        assert file.read_text() == "changed\n"


def test_socket_on_stdin_stays_outside(user_sandbox):
    near, far = socket.socketpair()
    with near, far:
        near.sendall(b"hello\n")
        near.shutdown(socket.SHUT_WR)
        assert user_sandbox.run("cat; test -p /dev/stdin && echo pipe", stdin=far).stdout == "hello\npipe\n"


def test_only_the_three_streams_are_inherited(sandbox):
    reader, writer = os.pipe()
    run = sandbox.run("ls /proc/$$/fd", pass_fds=[writer], max_processes=8, stdin=subprocess.PIPE)
    os.close(reader)
    os.close(writer)
    assert run.stdout.split() == ["0", "1", "2"]
