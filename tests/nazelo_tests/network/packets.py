"""Builds and reads frames for the filter, and runs it on one with BPF_PROG_TEST_RUN."""

import ctypes
import socket
import struct
from ipaddress import ip_address
from typing import NamedTuple

from nazelo._network import libbpf

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
ETHERNET_BYTES = 14
ACTIONS = {0: "pass", 2: "drop", 7: "answer"}


def checksum(data):
    """RFC 1071. Zero over data that holds its own checksum."""
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def tcp(port, flags=SYN, sequence=1000, size=0, *, source_port=40000, acknowledged=0, options=b"", words=None):
    words = 5 + len(options) // 4 if words is None else words
    header = struct.pack("!HHIIBBH4x", source_port, port, sequence % 2**32, acknowledged, words << 4, flags, 512)
    return socket.IPPROTO_TCP, header + options + bytes(size)


def udp(port, size=0, *, source_port=40000):
    return socket.IPPROTO_UDP, struct.pack("!HHH2x", source_port, port, 8 + size) + bytes(size)


def frame(source, destination, transport, *, options=b"", fragment=0, claimed_extra=0):
    protocol, body = transport
    addresses = ip_address(source).packed + ip_address(destination).packed
    if len(addresses) == 32:
        return ethernet(
            0x86DD, struct.pack("!IHBB", 6 << 28, len(body) + claimed_extra, protocol, 64) + addresses + body
        )
    length = 20 + len(options) + len(body) + claimed_extra
    header = struct.pack("!BxH2xHBB2x", 0x45 + len(options) // 4, length, fragment, 64, protocol)
    return ethernet(0x0800, header + addresses + options + body)


def ethernet(kind, body):
    return bytes(12) + kind.to_bytes(2) + body


class Answer(NamedTuple):
    source: str
    destination: str
    protocol: int
    body: bytes


def read_answer(data):
    """Checks every length and checksum, as a receiver would."""
    packet = data[ETHERNET_BYTES:]
    if packet[0] == 0x45:
        assert checksum(packet[:20]) == 0 and int.from_bytes(packet[2:4]) == len(packet)
        source, destination, protocol, body = packet[12:16], packet[16:20], packet[9], packet[20:]
    else:
        assert packet[0] == 0x60 and int.from_bytes(packet[4:6]) == len(packet) - 40
        source, destination, protocol, body = packet[8:24], packet[24:40], packet[6], packet[40:]
    pseudo_header = (
        b"" if protocol == socket.IPPROTO_ICMP else source + destination + struct.pack("!HH", protocol, len(body))
    )
    assert checksum(pseudo_header + body) == 0
    return Answer(str(ip_address(source)), str(ip_address(destination)), protocol, body)


class _TestRun(ctypes.Structure):
    _fields_ = (
        ("sz", ctypes.c_size_t),
        ("data_in", ctypes.c_char_p),
        ("data_out", ctypes.c_void_p),
        ("data_size_in", ctypes.c_uint32),
        ("data_size_out", ctypes.c_uint32),
        ("context", ctypes.c_uint64 * 3),
        ("retval", ctypes.c_uint32),
    )


def run(packet_filter, data):
    """The filter's action and the frame that it leaves. None for a frame that the kernel will not hand over."""
    output = ctypes.create_string_buffer(len(data) + 256)
    trial = _TestRun(ctypes.sizeof(_TestRun), data, ctypes.addressof(output), len(data), len(output))
    if libbpf.library().bpf_prog_test_run_opts(packet_filter.program.fd, ctypes.byref(trial)):
        return None, b""
    return ACTIONS[trial.retval], output.raw[: trial.data_size_out]
