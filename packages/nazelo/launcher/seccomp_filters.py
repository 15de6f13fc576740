"""Compiles the jail's two seccomp filters with libseccomp, and prints them as a C header.

Usage: seccomp_filters.py x86_64|aarch64. It runs when the wheel is built, so users need no libseccomp.
The constants are the same on both architectures.
"""

import ctypes
import errno
import socket
import struct
import sys
import tempfile
import termios
from collections.abc import Iterator

# From seccomp.h.
KILL_PROCESS, NOTIFY, ERRNO, ALLOW = 0x80000000, 0x7FC00000, 0x00050000, 0x7FFF0000
GREATER, MASKED_EQUAL = 6, 7
BAD_ARCHITECTURE_ACTION = 2

CLONE_NEWUSER = 0x10000000
PR_SET_DUMPABLE = 4
PRIO_USER, IOPRIO_WHO_USER = 2, 3
LAUNCHER_PID = 1

SOCKET_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}

# Runtimes try these, and fall back if the kernel seems too old. A filter cannot read clone3's flags.
ABSENT = "clone3 io_uring_enter io_uring_register io_uring_setup"
REFUSED = """
    add_key keyctl request_key
    bpf fanotify_init perf_event_open syslog userfaultfd
    chroot fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree pivot_root setns umount2
    acct open_by_handle_at quotactl swapoff swapon uselib vhangup
    delete_module finit_module init_module ioperm iopl kexec_file_load kexec_load reboot
    clock_settime settimeofday
"""


class Comparison(ctypes.Structure):
    """struct scmp_arg_cmp"""

    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


Rule = tuple[int, str, list[Comparison]]


def equals(argument: int, value: int) -> Comparison:
    """The kernel ignores the upper half of an int argument, so the comparison must too."""
    return Comparison(argument, MASKED_EQUAL, 0xFFFFFFFF, value)


def jail_rules() -> Iterator[Rule]:
    refuse = ERRNO | errno.EPERM
    for call in ABSENT.split():
        yield ERRNO | errno.ENOSYS, call, []
    for call in REFUSED.split():
        yield refuse, call, []
    # Every other namespace takes a capability, and only a new user namespace would give one.
    for call in ("clone", "unshare"):
        yield refuse, call, [Comparison(0, MASKED_EQUAL, CLONE_NEWUSER, CLONE_NEWUSER)]
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        yield refuse, "ioctl", [equals(1, request)]
    for call in ("socket", "socketpair"):
        yield ERRNO | errno.EAFNOSUPPORT, call, [Comparison(0, GREATER, max(SOCKET_FAMILIES))]
        for family in sorted(set(range(max(SOCKET_FAMILIES))) - SOCKET_FAMILIES):
            yield ERRNO | errno.EAFNOSUPPORT, call, [equals(0, family)]
    # A process may do these to any other of its user.
    for call in ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"):
        yield refuse, call, [equals(0, LAUNCHER_PID)]
    for call, whole_user in (("setpriority", PRIO_USER), ("ioprio_set", IOPRIO_WHO_USER)):
        yield refuse, call, [equals(1, LAUNCHER_PID)]
        yield refuse, call, [equals(0, whole_user)]


def watch_rules() -> Iterator[Rule]:
    yield NOTIFY, "execve", []
    yield NOTIFY, "execveat", []
    # The launcher could not read the execs of a process that is not dumpable, so asking for that does nothing.
    yield ERRNO | 0, "prctl", [equals(0, PR_SET_DUMPABLE), equals(1, 0)]


def compile_filter(rules: Iterator[Rule], architecture: str) -> bytes:
    """Classic BPF that allows what no rule matches, and kills a process that calls through another ABI."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ALLOW))

    def call(function: str, *arguments: object) -> None:
        if (result := getattr(library, function)(context, *arguments)) < 0:
            raise SystemExit(f"{function}{arguments} failed with {errno.errorcode[-result]}")

    call("seccomp_arch_remove", library.seccomp_arch_native())
    call("seccomp_arch_add", library.seccomp_arch_resolve_name(architecture.encode()))
    call("seccomp_attr_set", BAD_ARCHITECTURE_ACTION, KILL_PROCESS)
    for action, name, comparisons in rules:
        number = library.seccomp_syscall_resolve_name(name.encode())
        call("seccomp_rule_add_array", action, number, len(comparisons), (Comparison * len(comparisons))(*comparisons))
    with tempfile.TemporaryFile() as output:
        call("seccomp_export_bpf", output.fileno())
        output.seek(0)
        return output.read()


def main(architecture: str) -> None:
    for name, rules in (("jail_filter", jail_rules()), ("watch_filter", watch_rules())):
        print(f"static struct sock_filter {name}[] = {{")
        for code, if_true, if_false, operand in struct.iter_unpack("<HBBI", compile_filter(rules, architecture)):
            print(f"    {{{code:#x}, {if_true}, {if_false}, {operand:#x}}},")
        print("};")


if __name__ == "__main__":
    main(sys.argv[1])
