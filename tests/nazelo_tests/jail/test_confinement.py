"""The seccomp filter, and the launcher's safety from the workload."""

import errno
import json
import platform
import re
import signal
import subprocess
import sys

import pytest

from tests.nazelo_tests.jail.sandbox import python
from tests.needs import ROOT

# Prints the errno of each call, or 0. Each does no more than make something that is dropped at once.
CALLS = """
import ctypes, json, os, platform, socket
libc = ctypes.CDLL(None, use_errno=True)
def call(number_on_x86, number_on_arm, *arguments):
    number = number_on_x86 if platform.machine() == "x86_64" else number_on_arm
    arguments = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return ctypes.get_errno() if libc.syscall(number, *arguments) < 0 else 0
print(json.dumps(dict(
    unix=call(41, 198, socket.AF_UNIX, socket.SOCK_STREAM, 0),
    ip=call(41, 198, socket.AF_INET, socket.SOCK_STREAM, 0),
    netlink=call(41, 198, socket.AF_NETLINK, socket.SOCK_RAW, 0),
    vsock=call(41, 198, socket.AF_VSOCK, socket.SOCK_STREAM, 0),
    packet=call(41, 198, socket.AF_PACKET, socket.SOCK_RAW, 0),
    packet_with_high_bits=call(41, 198, 1 << 32 | socket.AF_PACKET, socket.SOCK_RAW, 0),
    io_uring=call(425, 425, 1, ctypes.create_string_buffer(120)),
    keyctl=call(250, 219, -1),
    bpf=call(321, 280, -1, 0, 0),
    clone3=call(435, 435, 0, 0),
    user_namespace=call(272, 97, 0x10000000),
)))
"""

TAMPERS = """
import ctypes, os, resource, signal, subprocess, sys, time
libc = ctypes.CDLL(None, use_errno=True)
sibling = os.fork() or time.sleep(50) or os._exit(0)
def checked(result):
    if result < 0:
        raise OSError
for pid in (1, sibling):
    ways = dict(
        descriptors=lambda: [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")],
        take_descriptor=lambda: checked(libc.syscall(438, os.pidfd_open(pid), 2, 0)),
        memory=lambda: open(f"/proc/{pid}/mem", "rb"),
        limits=lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0)),
        priority=lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        scheduler=lambda: os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0)),
        ptrace=lambda: checked(libc.ptrace(0x4206, pid, 0, 0)),
    )
    worked = []
    for name, way in ways.items():
        try:
            way()
            worked.append(name)
        except OSError:
            pass
    print(len(worked), "of", len(ways), flush=True)
for number in signal.valid_signals():
    os.kill(1, number)
sys.exit(subprocess.run(["/bin/sh", "-c", "chmod u+w /run/nazelo/launcher 2>/dev/null || exit 9"]).returncode)
"""


def test_filter_removes_what_a_workload_has_no_use_for(sandbox):
    refused = {
        **dict.fromkeys(["vsock", "packet", "packet_with_high_bits"], errno.EAFNOSUPPORT),
        **dict.fromkeys(["io_uring", "clone3"], errno.ENOSYS),
        **dict.fromkeys(["keyctl", "bpf", "user_namespace"], errno.EPERM),
    }
    assert json.loads(sandbox.run(python(CALLS)).stdout) == {"unix": 0, "ip": 0, "netlink": 0, **refused}
    outside = json.loads(sandbox.control(python(CALLS)).stdout)
    assert all(outside[name] != refused[name] for name in ("packet", "clone3", "user_namespace"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x32 is an ABI of x86-64")
def test_foreign_abi_kills_the_process(user_sandbox):
    x32_getpid = python("import ctypes; ctypes.CDLL(None).syscall(0x40000000 | 39)")
    assert user_sandbox.run(x32_getpid).returncode == 128 + signal.SIGSYS
    assert user_sandbox.control(x32_getpid).returncode == 0


@pytest.mark.parametrize(
    ("architecture", "audit_arch", "execve"), [("x86_64", 0xC000003E, 59), ("aarch64", 0xC00000B7, 221)]
)
def test_filters_compile_for_each_architecture(architecture, audit_arch, execve):
    script = ROOT / "packages/nazelo/launcher/seccomp_filters.py"
    header = subprocess.check_output([sys.executable, script, architecture], text=True)
    jail, watch = ({int(word, 16) for word in re.findall(r"(0x\w+)},", part)} for part in header.split("static")[1:])
    assert audit_arch in jail & watch
    assert execve in watch - jail


@pytest.mark.parametrize("rules", [{}, {"timeout_s": 50}], ids=["plain", "watched"])
def test_launcher_is_out_of_the_workloads_reach(sandbox, rules):
    run = sandbox.run(python(TAMPERS), **rules)
    assert (run.stdout, run.returncode, run.result.failure) == ("0 of 7\n7 of 7\n", 9, None), run
