"""Loopback both ways: the workload's is its own, but for the ports that a contract or --publish names."""

import socket

import pytest

from tests.e2e.clients import probe
from tests.e2e.harness import PYTHON, bim, contract


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def test_a_localhost_contract_reaches_that_one_port_of_the_host(lab, operator):
    relayed, inspected, closed = (lab.serve("127.0.0.1") for _ in range(3))
    lab.serve(lab.HOST, relayed)
    policy = bim(contract(f"tcp://localhost:{relayed}"), contract(f"http://localhost:{inspected}", "GET"))
    others = [f"http://localhost:{closed}", f"http://{lab.HOST}:{relayed}"]
    with operator.probing(policy) as (inside, run):
        for port in relayed, inspected:
            assert inside.shell(f"curl -sS localhost:{port}").stdout == f"Hello from localhost:{port}\n"
        assert inside.fetch(f"http://localhost:{inspected}", "DELETE").status == 403
        assert inside.each("fetch", others) == dict.fromkeys(others, ConnectionRefusedError)

    assert [(each.address, each.port, each.method) for each in lab.arrivals(kind="request")] == [
        ("127.0.0.1", relayed, "GET"),
        ("127.0.0.1", inspected, "GET"),
    ]
    assert run.allows == {f"tcp://localhost:{relayed}", f"http://localhost:{inspected}"}
    assert [response.status for response in probe.each("fetch", others).values()] == [200, 200]


def test_publish_reaches_that_one_server_inside(operator):
    published, private = free_ports(2)
    operator.account.write("page", "from inside\n")
    script = f"""
        {PYTHON} -m http.server --bind 127.0.0.1 {published} >/dev/null 2>&1 &
        {PYTHON} -m http.server --bind 127.0.0.1 {private} >/dev/null 2>&1 &
        for port in {published} {private}; do
            for attempt in $(seq 200); do curl -s localhost:$port/page && break; sleep 0.05; done
        done
        cat
    """
    with operator.running(bim(), script, "--publish", published) as run:
        assert [run.process.stdout.readline() for _ in range(2)] == ["from inside\n"] * 2
        assert probe.fetch(f"http://127.0.0.1:{published}/page").text == "from inside\n"
        with pytest.raises(ConnectionRefusedError):
            probe.fetch(f"http://127.0.0.1:{private}/page")

    assert run.returncode == 0, run
    assert run.payloads("sandbox.network.grant")[0]["publish"] == [published]
    assert run.decisions == run.blocked == []
    with pytest.raises(ConnectionRefusedError):
        probe.fetch(f"http://127.0.0.1:{published}/page")


def test_a_published_port_is_on_loopback_alone(lab, user_operator):
    (port,) = free_ports(1)
    with user_operator.probing(bim(), "--publish", port) as (inside, _):
        inside.shell("true")
        probe.connect("127.0.0.1", port).close()
        with pytest.raises(ConnectionRefusedError):
            probe.connect(lab.HOST, port)


def test_publishing_a_port_that_is_taken_stops_the_run_before_it_starts(lab, user_operator):
    port = lab.serve("127.0.0.1")

    run = user_operator.run(bim(), "touch started", "--publish", port)

    assert run.returncode == 125
    assert str(port) in run.stderr
    assert "Traceback" not in run.stderr
    assert not (user_operator.account.workspace / "started").exists()
