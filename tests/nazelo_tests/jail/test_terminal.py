"""A workload under a person's terminal and shell."""

import fcntl
import os
import re
import select
import shlex
import signal
import struct
import termios
from contextlib import ExitStack

import pytest

from tests.nazelo_tests.jail.sandbox import eventually, processes_with, python

RUN = "nazelo run --network none --"

TYPES_AHEAD = """
import fcntl, termios
try:
    for key in b"echo typed-$((6*7))\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))
except OSError as error:
    print("refused", error.errno)
"""


class Console:
    """An interactive bash on a terminal of its own, with the prompt `outer>`."""

    def __init__(self, account):
        self.master, self.slave = os.openpty()
        os.fchown(self.slave, account.uid, -1)
        self.resize(24, 200)
        self._unread = ""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        self.shell = account.popen(shell, env={"PS1": "outer> ", "TERM": "dumb"}, **streams)
        self.expect("outer> ")

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Returns what was shown up to the end of `pattern`."""
        while not (match := re.search(pattern, self._unread)):
            assert select.select([self.master], [], [], 20)[0], f"no {pattern!r} in {self._unread!r}"
            self._unread += os.read(self.master, 65536).decode(errors="replace")
        shown, self._unread = self._unread[: match.end()], self._unread[match.end() :]
        return shown

    def ask(self, line, prompt="outer> "):
        self.type(f"{line}\n")
        return self.expect(f"\n{prompt}")

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def is_raw(self):
        return not termios.tcgetattr(self.slave)[3] & termios.ICANON

    def close(self):
        os.close(self.master)
        os.close(self.slave)
        self.shell.kill()
        self.shell.wait()


@pytest.fixture
def console(account):
    console = Console(account)
    yield console
    console.close()


def test_interactive_shell_has_its_own_terminal_with_resize_and_job_control(console):
    settings = termios.tcgetattr(console.slave)
    console.ask(f"{RUN} env PS1=inner\\>\\  bash --norc --noediting -i", "inner> ")
    assert console.is_raw()
    device = console.ask("tty; stat -L -c device=%d /dev/stdin", "inner> ")
    assert "/dev/pts/0" in device
    assert f"device={os.fstat(console.slave).st_dev}\r" not in device
    assert "24 200" in console.ask("stty size", "inner> ")
    console.resize(50, 132)
    assert eventually(lambda: "50 132" in console.ask("stty size", "inner> "))

    console.type("sh -c 'echo job-$((1+1)); exec sleep 50'\n")
    console.expect("job-2")
    console.type("\x1a")
    console.expect(r"Stopped[\s\S]*inner> ")
    console.ask("bg", "inner> ")
    assert "Running" in console.ask("jobs", "inner> ")
    console.type("exit 5\n")
    console.expect("outer> ")
    assert "status=5" in console.ask("echo status=$?")
    assert termios.tcgetattr(console.slave) == settings


def test_raw_keys_arrive_unchanged(console):
    console.type(f"{RUN} sh -c 'stty raw -echo; echo go-$((1+1)); head -c 5 | od -An -tx1'\n")
    console.expect("go-2")
    console.type("\x03\x1a\r\x04\x7f")
    console.expect("03 1a 0d 04 7f")


def test_ctrl_z_suspends_the_run_and_ctrl_c_ends_it(console):
    console.type(f"{RUN} sh -c 'echo go-$((1+1)); read word; echo got-$word; exec sleep 50'\n")
    console.expect("go-2")
    console.type("\x1a")
    console.expect(r"Stopped[\s\S]*outer> ")
    assert not console.is_raw()
    console.type("fg\n")
    assert eventually(console.is_raw)
    console.type("back\n")
    console.expect("got-back")
    console.type("\x03")
    console.expect("outer> ")
    assert f"status={128 + signal.SIGINT}" in console.ask("echo status=$?")


def test_ctrl_z_and_ctrl_c_work_without_a_terminal_inside(console):
    console.type(f"{RUN} sh -c 'echo go-$((1+1)); exec sleep 50.123' < /dev/null\n")
    console.expect("go-2")
    (workload,) = eventually(lambda: processes_with("sleep\x0050.123"))

    def state():
        with open(f"/proc/{workload}/stat") as status:
            return status.read().split()[2]

    console.type("\x1a")
    console.expect(r"Stopped[\s\S]*outer> ")
    assert state() == "T"
    console.type("fg\n")
    assert eventually(lambda: state() == "S")
    console.type("\x03")
    console.expect("outer> ")
    assert "status=130" in console.ask("echo status=$?")


def test_nothing_can_be_typed_into_the_outer_terminal(console, account):
    account.write("types_ahead.py", TYPES_AHEAD)
    shown = console.ask(f"{RUN} /usr/bin/python3 types_ahead.py") + console.ask("echo")
    assert "refused 1\r" in shown
    assert "typed-42" not in shown
    # The control: where the kernel still allows it, the same program does type.
    console.type("/usr/bin/python3 types_ahead.py\n")
    console.expect("typed-42|refused 5")


def test_redirected_output_is_no_terminal_and_keeps_its_bytes(console, account):
    script = "import os; os.write(1, b'a\\nb'); os.write(2, b'ttys %d%d%d\\n' % tuple(map(os.isatty, range(3))))"
    assert "ttys 101" in console.ask(f"{RUN} {shlex.join(python(script))} > out")
    assert (account.workspace / "out").read_bytes() == b"a\nb"


def test_run_in_the_background_leaves_the_terminal_alone(console):
    shown = console.ask(f"{RUN} sh -c 'echo done-$((1+1))' & wait $!; echo status=$?")
    assert "done-2" in shown
    assert "status=0" in shown


def test_evidence_says_that_the_terminal_merged_the_outputs(user_sandbox):
    master, slave = os.openpty()
    run = user_sandbox.run("echo out; echo err >&2", stdin=slave, stdout=slave, stderr=slave)
    assert os.read(master, 100) == b"out\r\nerr\r\n"
    os.close(master)
    os.close(slave)
    output = run.payload("nazelo.workload.output")
    assert (output["stdout"]["excerpt"], output["stdout"]["merged"]) == ("out\r\nerr\r\n", True)
    assert (output["stderr"]["bytes"], output["stderr"]["merged"]) == (0, True)


def test_overlapping_runs_leave_the_terminal_as_it_was(user_sandbox):
    master, slave = os.openpty()
    settings = termios.tcgetattr(slave)
    with ExitStack() as stack:
        runs = []
        for _ in range(2):
            runs.append(stack.enter_context(user_sandbox.running("echo ready; exec sleep 50", stdin=slave)))
            runs[-1].process.stdout.readline()
        assert termios.tcgetattr(slave) != settings
        for run in runs:
            run.process.terminate()
            run.process.wait(20)
    assert termios.tcgetattr(slave) == settings
    os.close(master)
    os.close(slave)


def test_closing_the_terminal_hangs_the_workload_up(user_sandbox):
    master, slave = os.openpty()
    with user_sandbox.running("echo ready; exec sleep 50", stdin=slave) as run:
        run.process.stdout.readline()
        os.close(slave)
        os.close(master)
    assert run.returncode == 128 + signal.SIGHUP
