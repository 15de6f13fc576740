"""Proxy mode on a host without IPv6, and towards a server with nothing else."""

import ctypes
import errno
import socket
from pathlib import Path

import pytest
from pyroute2 import IPRoute

from tests.e2e.clients import probe
from tests.e2e.harness import bim, contract
from tests.needs import need_root

SCMP_ACT_ALLOW, SCMP_ACT_ERRNO, SCMP_CMP_EQ = 0x7FFF0000, 0x00050000, 4
IFA_F_NODAD = 2


class Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


@pytest.fixture
def off_by_sysctl(lab):
    """IPv6 is off on the lab's host, whose namespace this process has to itself."""
    need_root()
    switch = Path("/proc/sys/net/ipv6/conf/all/disable_ipv6")
    with IPRoute() as netlink:
        (route,) = netlink.get_default_routes(socket.AF_INET6)
        switch.write_text("1")
        yield {}
        switch.write_text("0")
        netlink.addr("add", index=route.get("oif"), address=lab.HOST6, prefixlen=64, flags=IFA_F_NODAD)
        netlink.route("add", dst="::/0", gateway=route.get("gateway"))


@pytest.fixture
def off_by_address_family():
    """No IPv6 socket can be made, as under `ipv6.disable=1` or systemd's RestrictAddressFamilies."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(SCMP_ACT_ALLOW))
    refusal, call = SCMP_ACT_ERRNO | errno.EAFNOSUPPORT, seccomp.seccomp_syscall_resolve_name(b"socket")
    is_ipv6 = Comparison(0, SCMP_CMP_EQ, socket.AF_INET6, 0)
    assert seccomp.seccomp_rule_add_array(rules, refusal, call, 1, ctypes.byref(is_ipv6)) == 0
    yield {"preexec_fn": lambda: seccomp.seccomp_load(rules)}
    seccomp.seccomp_release(rules)


@pytest.mark.parametrize("how", ["off_by_sysctl", "off_by_address_family"])
def test_a_host_with_ipv6_switched_off_works(lab, operator, request, how):
    options = request.getfixturevalue(how)
    policy = bim(contract("https://example.com", "GET"), contract("udp://example.com:7"))
    assert operator.control(["curl", "-6", "https://example.com"], **options).returncode != 0

    with operator.probing(policy, **options) as (inside, run):
        assert inside.shell("curl -sS https://example.com").stdout == "Hello from example.com\n"
        assert inside.echo_datagram("example.com") == b"ping"

    assert {arrival.address for arrival in lab.arrivals()} == {row["address"] for row in run.allowed} == {lab.ALLOWED}


def test_an_upstream_with_only_ipv6_is_reached_and_unlisted_ipv6_is_refused(lab, operator):
    lab.name("six.example.com", lab.ALLOWED6)
    policy = bim(contract("https://six.example.com", "GET"), contract("udp://six.example.com:7"))
    unlisted = [lab.ALLOWED6, lab.DENIED6, f"::ffff:{lab.DENIED}"]
    with operator.probing(policy) as (inside, run):
        assert inside.shell("curl -sS https://six.example.com").stdout == "Hello from six.example.com\n"
        assert inside.echo_datagram("six.example.com") == b"ping"
        assert inside.each("echo", unlisted) == dict.fromkeys(unlisted, ConnectionRefusedError)
        assert inside.each("echo_datagram", [lab.DENIED6], timeout=0.2) != {lab.DENIED6: b"ping"}

    reached = {(arrival.kind, arrival.address, arrival.port) for arrival in lab.arrivals()}
    assert reached == {("connection", lab.ALLOWED6, 443), ("request", lab.ALLOWED6, 443), ("datagram", lab.ALLOWED6, 7)}
    assert {row["address"] for row in run.blocked} == {lab.ALLOWED6, lab.DENIED6, lab.DENIED}
    assert probe.each("echo", unlisted) == dict.fromkeys(unlisted, b"ping")
