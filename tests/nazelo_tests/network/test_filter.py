"""The filter, packet by packet. Each test runs for IPv4 and for IPv6."""

import socket
import struct
from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from blake3 import blake3
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nazelo import Count, Permit
from nazelo._network import filter as filter_module
from nazelo._network.filter import MAX_REFUSED_ROWS, OBJECT, Filter
from tests.nazelo_tests.network import packets
from tests.nazelo_tests.network.packets import ACK, ETHERNET_BYTES, FIN, RST, SYN, tcp, udp

SOURCES = {4: "198.19.0.7", 6: "fd6e:617a:656c:1::7"}
ALLOWED = {4: "203.0.113.10", 6: "2001:db8:1::10"}
DENIED = {4: "192.0.2.123", 6: "2001:db8:1::123"}
FIRST = 1001
"""The number of a connection's first byte."""


class Bench:
    """A filter that grants TCP 443 and UDP 123 of one address."""

    def __init__(self, version, loaded):
        self.version, self.source, self.allowed, self.denied = (
            version,
            SOURCES[version],
            ALLOWED[version],
            DENIED[version],
        )
        self._loaded = loaded

    def load(self, on_deny="drop", *, program="filter", permits=None, **caps):
        permits = permits or [self.permit(443, "tcp", **caps), self.permit(123, "udp", **caps)]
        self._loaded.close()
        self.filter = self._loaded.enter_context(
            Filter(program, on_deny, tuple(map(ip_address, SOURCES.values())), permits)
        )
        return self

    def permit(self, port, protocol, contract="c", **caps):
        return Permit(host="example.com", address=self.allowed, port=port, protocol=protocol, contract=contract, **caps)

    def frame(self, transport, to=None, **options):
        return packets.frame(self.source, to or self.allowed, transport, **options)

    def run(self, frame):
        action, self.output = packets.run(self.filter, frame)
        return action

    def send(self, transport, to=None, **options):
        return self.run(self.frame(transport, to, **options))

    def data(self, offset, size, first=FIRST, **options):
        return self.send(tcp(443, ACK, first + offset, size, **options))

    @property
    def reasons(self):
        return [count.reason for count in self.filter.tally().blocked]

    @property
    def charged(self):
        return sum(count.payload_bytes for count in self.filter.tally().allowed)


@pytest.fixture(params=[4, 6])
def bench(request, root):
    with ExitStack() as loaded:
        yield Bench(request.param, loaded).load()


def test_a_granted_packet_passes_unchanged_and_all_are_counted(bench):
    granted, denied = bench.frame(udp(123, 10)), bench.frame(tcp(443), bench.denied)
    assert (bench.run(granted), bench.output) == ("pass", granted)
    assert [bench.run(denied), bench.run(denied)] == ["drop", "drop"]
    assert bench.filter.tally() == (
        [Count(bench.denied, 443, "tcp", 2, 2 * (len(denied) - ETHERNET_BYTES), "kernel", reason="NOT_GRANTED")],
        [Count(bench.allowed, 123, "udp", 1, len(granted) - ETHERNET_BYTES, "kernel", "example.com", "c", 10)],
    )
    assert bench.filter.digest == f"blake3:{blake3(OBJECT.read_bytes()).hexdigest()}"


def test_port_and_protocol_must_both_match(bench):
    swapped = int.from_bytes((443).to_bytes(2), "little")
    sent = [bench.send(transport) for transport in (tcp(443), tcp(444), tcp(swapped), tcp(123), udp(443))]
    assert sent == ["pass", "drop", "drop", "drop", "drop"]


def test_an_ipv6_spelling_of_a_granted_ipv4_address_is_not_granted(root):
    with ExitStack() as loaded:
        bench = Bench(4, loaded).load()
        for spelling in ("::ffff:203.0.113.10", "cb00:710a::", "::203.0.113.10"):
            assert bench.run(packets.frame(SOURCES[6], spelling, tcp(443))) == "drop"


def test_a_forged_source_is_dropped_with_no_answer(bench):
    bench.load("reject")
    assert bench.run(packets.frame(str(ip_address(bench.source) + 1), bench.allowed, tcp(443))) == "drop"
    assert bench.reasons == ["FORGED_SOURCE"]


def test_what_cannot_be_classified_is_dropped_with_no_answer(bench):
    protocol, segment = tcp(443)
    frames = [
        packets.ethernet(0x0806, bytes(28)),
        packets.ethernet(0x8100, b"\0\1" + bench.frame(tcp(443))[12:]),
        packets.ethernet(0x86DD if bench.version == 4 else 0x0800, bench.frame(tcp(443, size=20))[ETHERNET_BYTES:]),
        bench.frame((socket.IPPROTO_ICMP, segment)),
        bench.frame((socket.IPPROTO_SCTP, segment)),
        bench.frame(tcp(443), claimed_extra=1),
        bench.frame(tcp(443, size=5), claimed_extra=-1),
        bench.frame(tcp(443, words=4)),
        bench.frame(tcp(443, words=6)),
        *(bench.frame((protocol, segment[:size])) for size in range(20)),
        *(bench.frame((socket.IPPROTO_UDP, udp(123)[1][:size])) for size in range(8)),
    ]
    if bench.version == 4:
        frames += [bench.frame(tcp(443), fragment=bits) for bits in (0x2000, 0x0001, 0x2001)]
        frames += [bench.frame(tcp(443), options=b"\1\1\1\0")]
    else:
        frames += [bench.frame((extension, bytes([protocol]) + bytes(7) + segment)) for extension in (0, 43, 44, 60)]
    bench.load("reject")
    assert {bench.run(frame) for frame in frames} == {"drop"}
    blocked, allowed = bench.filter.tally()
    assert {(count.reason, count.port) for count in blocked} == {("UNCLASSIFIED", None)}
    assert (sum(count.packets for count in blocked), allowed) == (len(frames), [])
    assert {count.address for count in blocked} == {None, bench.allowed}


def test_no_truncation_of_a_granted_frame_passes(bench):
    whole = bench.frame(tcp(443, size=4))
    assert {bench.run(whole[:size]) for size in range(len(whole))} == {None, "drop"}
    assert bench.run(whole) == "pass"


def test_a_cap_passes_exactly_its_size(bench):
    bench.load(max_payload_bytes=100)
    assert [bench.send(tcp(443)), bench.data(0, 60), bench.data(60, 41), bench.data(60, 40), bench.data(100, 1)] == [
        *("pass", "pass", "drop", "pass", "drop")
    ]
    assert (bench.charged, bench.reasons) == (100, ["PAYLOAD_TOO_LARGE"])


def test_acknowledgements_options_and_retransmissions_are_free(bench):
    bench.load(max_payload_bytes=100, max_total_bytes=100)
    sent = [bench.send(tcp(443)), bench.data(0, 100, options=b"\1" * 40), bench.data(0, 100), bench.data(50, 50)]
    sent += [bench.data(100, 0), bench.data(99, 0), bench.send(tcp(443, FIN | ACK, FIRST + 100))]
    assert (set(sent), bench.charged) == ({"pass"}, 100)


def test_only_a_new_connection_gets_a_new_cap(bench):
    bench.load(max_payload_bytes=100)
    assert [bench.send(tcp(443, size=100)), bench.send(tcp(443)), bench.data(100, 1)] == ["pass", "pass", "drop"]
    assert [bench.send(tcp(443, source_port=2)), bench.data(0, 100, source_port=2)] == ["pass", "pass"]
    assert [bench.send(tcp(443, SYN, 5000)), bench.data(0, 100, first=5001)] == ["pass", "pass"]
    assert bench.send(tcp(443, size=101, source_port=3)) == "drop"
    assert bench.charged == 300


def test_data_outside_a_known_connection_does_not_pass_a_cap(bench):
    bench.load(max_payload_bytes=100)
    assert [bench.data(0, 1), bench.send(tcp(443)), bench.data(-1, 1), bench.data(2**31, 1)] == [
        *("drop", "pass", "drop", "drop")
    ]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    start=st.sampled_from([0, 2**31 - 50, 2**32 - 50]),
    segments=st.lists(st.tuples(st.integers(-20, 150), st.integers(1, 60)), max_size=20),
)
def test_segments_in_any_order_pass_only_within_the_cap(bench, start, segments):
    bench.load(max_payload_bytes=100).send(tcp(443, SYN, start))
    within = [offset >= 0 and offset + size <= 100 for offset, size in segments]
    assert [bench.data(*segment, first=start + 1) == "pass" for segment in segments] == within
    assert bench.charged == max((sum(it) for it, passed in zip(segments, within, strict=True) if passed), default=0)


def test_a_connection_longer_than_the_sequence_space(bench):
    bench.load(max_payload_bytes=5 * 2**30 + 1).send(tcp(443))
    assert [bench.data(step * 2**30, 1) for step in range(7)] == ["pass"] * 6 + ["drop"]


def test_a_udp_cap_holds_per_source_port(bench):
    bench.load(max_payload_bytes=100)
    assert [bench.send(udp(123, size)) for size in (101, 60, 41, 40, 1)] == ["drop", "pass", "drop", "pass", "drop"]
    assert bench.send(udp(123, 100, source_port=2)) == "pass"


def test_a_total_is_shared_within_a_contract_only(bench):
    shared = [bench.permit(443, "tcp", max_total_bytes=100), bench.permit(123, "udp", max_total_bytes=100)]
    bench.load(permits=[*shared, bench.permit(124, "udp", "other", max_total_bytes=2**70)]).send(tcp(443))
    assert [bench.data(0, 70), bench.send(udp(123, 31)), bench.send(udp(123, 30)), bench.data(70, 1)] == [
        *("pass", "drop", "pass", "drop")
    ]
    assert bench.send(udp(124, 500)) == "pass"
    assert set(bench.reasons) == {"BUDGET_EXHAUSTED"}


@pytest.mark.parametrize("order", [1, -1])
def test_contracts_that_share_a_destination_hold_it_to_each_limit(bench, order):
    permits = [bench.permit(123, "udp", "a", max_payload_bytes=10), bench.permit(123, "udp", "b", max_total_bytes=15)]
    bench.load(permits=permits[::order])
    sent = [bench.send(udp(123, size, source_port=port)) for port, size in enumerate((11, 10, 6, 5))]
    assert sent == ["drop", "pass", "drop", "pass"]
    assert [count.contract for count in bench.filter.tally().allowed] == ["b"]


def test_a_full_map_of_refusals_counts_in_the_overflow(bench):
    assert {bench.send(tcp(port), bench.denied) for port in range(MAX_REFUSED_ROWS + 10)} == {"drop"}
    assert [bench.send(tcp(0), bench.denied), bench.send(tcp(443))] == ["drop", "pass"]
    *rows, overflow = bench.filter.tally().blocked
    assert (len(rows), rows[0].packets) == (MAX_REFUSED_ROWS, 2)
    assert (overflow.address, overflow.packets, overflow.reason) == (None, 10, "TOO_MANY_DESTINATIONS")


def test_a_full_map_of_connections_lifts_no_limit(bench, monkeypatch):
    monkeypatch.setattr(filter_module, "MAX_CONNECTIONS", 2)
    bench.load(
        permits=[bench.permit(443, "tcp", max_payload_bytes=9), bench.permit(123, "udp", "d", max_total_bytes=9)]
    )
    assert [bench.send(tcp(443, source_port=port)) for port in (1, 2, 3)] == ["pass", "pass", "drop"]
    assert [bench.data(0, 9, source_port=1), bench.data(9, 1, source_port=1)] == ["pass", "drop"]
    assert [bench.send(udp(123, 9)), bench.send(udp(123, 1))] == ["pass", "drop"]
    assert "UNTRACKED_CONNECTION" in bench.reasons


def reset_in(bench):
    answer = packets.read_answer(bench.output)
    assert (answer.protocol, len(answer.body)) == (socket.IPPROTO_TCP, 20)
    return answer.source, answer.destination, *struct.unpack_from("!HHIIxB", answer.body)


@pytest.mark.parametrize("program", ["filter", "lock"])
def test_reject_answers_as_a_closed_port_would(bench, program):
    bench.load("reject", program=program)
    assert bench.send(tcp(80, size=7, options=b"\1" * 8), bench.denied) == "answer"
    assert reset_in(bench) == (bench.denied, bench.source, 80, 40000, 0, FIRST + 7, RST | ACK)
    assert bench.send(tcp(80, ACK, acknowledged=77), bench.denied) == "answer"
    assert reset_in(bench) == (bench.denied, bench.source, 80, 40000, 77, 0, RST)
    assert bench.send(tcp(80, RST), bench.denied) == "drop"

    for size in (0, 1, 1000):
        datagram = bench.frame(udp(53, size), bench.denied)
        assert bench.run(datagram) == "answer"
        answer = packets.read_answer(bench.output)
        assert answer[:3] == (bench.denied, bench.source, 1 if bench.version == 4 else 58)
        assert answer.body[:2] == (b"\3\3" if bench.version == 4 else b"\1\4")
        assert answer.body[8:] == datagram[ETHERNET_BYTES : len(datagram) - size]


def test_reject_turns_the_segment_that_crosses_a_cap_into_a_reset_for_the_server(bench):
    bench.load("reject", max_payload_bytes=100).send(tcp(443))
    assert [bench.data(0, 60), bench.data(60, 41)] == ["pass", "pass"]
    assert reset_in(bench) == (bench.source, bench.allowed, 40000, 443, FIRST + 60, 0, RST)
    assert (bench.charged, bench.reasons) == (60, ["PAYLOAD_TOO_LARGE"])


def test_the_lock_passes_nothing_even_with_permits(bench):
    bench.load(program="lock")
    assert {bench.send(transport) for transport in (tcp(443), udp(123), (socket.IPPROTO_ICMP, bytes(8)))} == {"drop"}
    assert sorted(bench.reasons) == ["NOT_GRANTED", "NOT_GRANTED", "UNCLASSIFIED"]
