"""TCP and UDP from plain sockets, and the ways in which a run narrows or widens what they reach."""

import random
import socket

import pytest

from tests.e2e.clients import probe
from tests.e2e.harness import PYTHON, bim, contract
from tests.e2e.servers.recorder import Recorder

UNLISTED = "TARGET_NOT_IN_USAGE_CONTRACTS"


def test_a_raw_socket_reaches_an_allowed_host_and_its_bytes_are_counted(lab, operator):
    data = random.Random(1).randbytes(50_000)
    with operator.probing(bim(contract("tcp://example.com:7", name="echo"))) as (inside, run):
        assert inside.echo("example.com", 7, data) == data
        with pytest.raises(ConnectionRefusedError):
            inside.echo_datagram("example.com", 7)

    assert sum(arrival.bytes for arrival in lab.arrivals()) == len(data)
    (row,) = run.allowed
    assert (row["host"], row["port"], row["protocol"], row["contract"]) == ("example.com", 7, "tcp", "echo")
    assert row["address"] in (lab.ALLOWED, lab.ALLOWED6)
    assert row["bytes"] == row["received_bytes"] == len(data)
    assert run.denials == {(UNLISTED, "udp://example.com:7")}
    assert probe.echo_datagram("example.com", 7) == b"ping"


def test_what_a_workload_sends_just_before_it_exits_arrives(lab, operator):
    sink = Recorder(lab, "sink.test", "203.0.113.94", 9000)
    program = "import socket; socket.create_connection(('sink.test', 9000)).sendall(bytes(10**6))"

    run = operator.run(bim(contract("tcp://sink.test:9000")), [PYTHON, "-c", program])

    assert len(sink.take()) == run.allowed[0]["bytes"] == 10**6


def test_udp_contracts_pass_whole_datagrams_and_nothing_else(lab, operator):
    policy = bim(contract("udp://example.com:7"), contract(f"udp://{lab.DENIED}:7"))
    sizes = [1, 1200, 9000]
    with operator.probing(policy) as (inside, run):
        for size in sizes:
            assert inside.echo_datagram("example.com", 7, bytes(size)) == bytes(size)
        assert inside.echo_datagram(lab.DENIED, 7) == b"ping"
        with pytest.raises(ConnectionRefusedError):
            inside.echo("example.com", 7)

    assert [(arrival.kind, arrival.bytes) for arrival in lab.arrivals()] == [("datagram", n) for n in [*sizes, 4]]
    assert {(row["host"], row["bytes"]) for row in run.allowed} == {("example.com", sum(sizes)), (lab.DENIED, 4)}
    assert run.denials == {(UNLISTED, "tcp://example.com:7")}
    assert probe.echo("example.com", 7) == b"ping"


def test_address_literals_open_their_own_address_and_port_alone(lab, operator):
    lab.serve("203.0.113.91", 443, tls=lab.certificate("203.0.113.91"))
    policy = bim(
        contract(f"tcp://{lab.ALLOWED}:7"),
        contract(f"tcp://[{lab.ALLOWED6}]:7"),
        contract("https://203.0.113.91", "GET"),
    )
    closed = [(lab.ALLOWED, 80), (lab.DENIED, 7), (lab.DENIED6, 7)]
    with operator.probing(policy) as (inside, run):
        assert inside.echo(lab.ALLOWED) == inside.echo(lab.ALLOWED6) == b"ping"
        assert inside.shell("curl -sS https://203.0.113.91").stdout == "Hello from 203.0.113.91\n"
        assert inside.each("echo", closed) == dict.fromkeys(closed, ConnectionRefusedError)
        with pytest.raises(socket.gaierror):
            inside.echo("example.com")

    reached = {(arrival.address, arrival.port) for arrival in lab.arrivals()}
    assert reached == {(lab.ALLOWED, 7), (lab.ALLOWED6, 7), ("203.0.113.91", 443)}
    assert {(row["address"], row["port"]) for row in run.blocked} >= set(closed)
    assert {(UNLISTED, f"tcp://{lab.DENIED}:7"), (UNLISTED, f"tcp://[{lab.DENIED6}]:7")} <= run.denials
    assert all(isinstance(answer, bytes) for answer in probe.each("echo", closed).values())


def test_the_real_address_of_an_allowed_name_is_blocked(lab, operator):
    with operator.probing(bim(contract("tcp://example.com:7"))) as (inside, run):
        assert inside.echo("example.com", data=b"by name") == b"by name"
        with pytest.raises(ConnectionRefusedError):
            inside.echo(lab.ALLOWED)

    assert [arrival.bytes for arrival in lab.arrivals(kind="data")] == [len(b"by name")]
    (row,) = run.blocked
    assert (row["address"], row["port"], row["protocol"]) == (lab.ALLOWED, 7, "tcp")
    assert row["observer"] == ("kernel" if operator.account.privileged else "gateway")
    assert probe.echo(lab.ALLOWED) == b"ping"


def test_egress_narrows_a_run_to_what_it_declares(lab, operator):
    policy = bim(contract("https://*.example.com", "GET"), contract("tcp://example.com:7"))
    declared = ["--egress", "https://a.example.com", "--egress", "https://example.org"]
    others = ["https://b.example.com", "https://example.org", "http://example.com:7"]
    with operator.probing(policy, *declared) as (inside, run):
        assert inside.fetch("https://a.example.com").status == 200
        assert inside.each("fetch", others) == dict.fromkeys(others, socket.gaierror)

    assert [arrival.headers["host"] for arrival in lab.arrivals(kind="request")] == ["a.example.com"]
    assert len(lab.arrivals(kind="connection")) == 1
    first, second, third = run.entries[:3]
    assert [(entry["payload"]["verdict"], entry["payload"]["target"]) for entry in (first, second)] == [
        ("ALLOW", "https://a.example.com"),
        ("DENY", "https://example.org"),
    ]
    assert third["event_type"] == "sandbox.create"
    assert ("NOT_IN_DECLARED_EGRESS", "dns://b.example.com") in run.denials
    assert probe.fetch("https://b.example.com").status == 200


def test_default_allow_passes_and_seals_what_no_contract_names(lab, operator):
    lab.serve("10.20.0.5", 80)
    lab.name("intranet.test", "10.20.0.5")
    guarded = ["http://intranet.test", "http://10.20.0.5"]
    policy = bim(contract("https://example.com", "GET"), default_policy="ALLOW")
    with operator.probing(policy) as (inside, run):
        assert inside.shell("curl -sS https://example.org").stdout == "Hello from example.org\n"
        assert inside.echo(lab.DENIED) == inside.echo(lab.DENIED6) == inside.echo_datagram("example.org") == b"ping"
        # A host that a contract names stays held to it.
        assert inside.fetch("https://example.com", "POST").status == 403
        with pytest.raises(ConnectionRefusedError):
            inside.echo("example.com")
        inside.each("fetch", guarded)

    assert {arrival.address for arrival in lab.arrivals()} <= {lab.DENIED, lab.DENIED6}
    assert {each["reason"] for each in run.decisions if each["verdict"] == "ALLOW"} == {"DEFAULT_POLICY"}
    assert {(row["host"], row["port"], row["protocol"]) for row in run.allowed} == {
        ("example.org", 443, "tcp"),
        ("example.org", 7, "udp"),
        (lab.DENIED, 7, "tcp"),
        (lab.DENIED6, 7, "tcp"),
    }
    assert {("GUARDED_ADDRESS", "tcp://intranet.test:80"), ("METHOD_NOT_ALLOWED", "https://example.com")} <= run.denials
    assert [response.status for response in probe.each("fetch", guarded).values()] == [200, 200]
