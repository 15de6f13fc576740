"""Prints why this process cannot load a tc filter, or nothing if it can.

It asks libbpf and not NaZelo, so that a fault in NaZelo is a failure and never a reason to skip.
"""

import ctypes
import ctypes.util
import os

BPF_PROG_TYPE_SCHED_CLS = 3

if os.geteuid() != 0:
    print("the eBPF filter needs root")
elif (libbpf := ctypes.util.find_library("bpf")) is None:
    print("libbpf is not installed")
elif ctypes.CDLL(libbpf).libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_SCHED_CLS, None) != 1:
    print("the kernel refuses eBPF programs")
