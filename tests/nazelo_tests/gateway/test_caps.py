"""No server receives more than a cap, and the counts are what the servers received."""

import socket
import time
from contextlib import suppress

import pytest

from nazelo._policy import Route
from tests.nazelo_tests.gateway.rig import Rule, Server, answer, exchange, get, until_closed

SILENT = b""


def post(size):
    return get("/", f"Content-Length: {size}", method="POST") + b"x" * size


def test_declared_body_passes_at_the_cap_and_not_one_byte_over(inspected):
    _, server, client = inspected(max_payload=100)
    assert [exchange(client, post(size)).reason for size in (100, 101)] == ["OK", "PAYLOAD"]
    assert server.received() == post(100)


def test_chunked_body_is_cut_before_the_cap_and_left_unfinished(inspected):
    rig, server, client = inspected(SILENT, max_payload=100)
    client.sendall(get("/", "Transfer-Encoding: chunked", method="POST") + b"40\r\n" + b"x" * 64 + b"\r\n")
    time.sleep(0.2)
    assert exchange(client, b"40\r\n" + b"x" * 64 + b"\r\n0\r\n\r\n").reason == "PAYLOAD"
    received = server.received()
    assert received.count(b"x") <= 100
    assert not received.endswith(b"\r\n0\r\n\r\n")
    assert [(row["sent_bytes"], row["reason"]) for row in rig.rows()] == [(len(received), "PAYLOAD")]


def test_budget_counts_headers_and_holds_a_remembered_verdict(inspected):
    rig, server, client = inspected(max_total=3 * len(get()))
    assert [exchange(client, get()).status for _ in range(4)] == [200, 200, 200, 403]
    client.close()
    assert len(server.received()) == 3 * len(get()) == sum(count.bytes for count in rig.end().allowed)
    assert len(rig.policy.asked) < 5


def test_uploads_that_each_fit_the_budget_cannot_pass_it_together(inspected):
    rig, server, first = inspected(SILENT, SILENT, max_total=1500)
    clients = [first, rig.connect("s.test", server.port)]
    for part in (post(1000)[:-1000], b"x" * 1000):
        for client in clients:
            client.sendall(part)
        time.sleep(0.2)
    charged = sum(count.bytes for count in rig.end().allowed)
    assert 1000 < len(server.received() + server.received()) == charged <= 1500


def test_request_that_outgrows_one_contract_goes_on_under_another(lab, start):
    server = Server(lab, SILENT)
    route = Route("http", server.port, True)
    rig = start(Rule("s.test", route, "small", max_payload=1), Rule("s.test", route, "large"))
    client, head = rig.connect("s.test", server.port), get("/", "Transfer-Encoding: chunked", method="POST")
    client.sendall(head)
    time.sleep(0.2)
    client.sendall(b"2\r\nhi\r\n0\r\n\r\n")
    (row,) = rig.rows()
    assert {count.contract: count.bytes for count in rig.end().allowed} == {"small": len(head), "large": 12}
    assert (row["contract"], row["sent_bytes"], row["charged_bytes"]) == ("large", len(server.received()), 12)


@pytest.mark.parametrize("cap", ["max_payload", "max_total"])
def test_relay_is_reset_before_its_cap(lab, start, cap):
    server = Server(lab)
    rig = start(Rule("s.test", Route("tcp", server.port), **{cap: 100_000}))
    client = rig.connect("s.test", server.port)
    with suppress(OSError):
        for _ in range(200):
            client.sendall(b"x" * 1000)
            time.sleep(0.0005)
    assert until_closed(client) == b""
    assert len(server.received()) <= sum(count.bytes for count in rig.end().allowed) <= 100_000


def test_datagram_that_would_cross_the_cap_is_dropped_whole(lab, start):
    rig = start(Rule("example.com", Route("udp", 7), max_payload=100))
    client = rig.connect("example.com", 7, socket.SOCK_DGRAM)
    for size in (60, 60, 40):
        client.send(bytes(size))
    assert [len(client.recv(100)) for _ in range(2)] == [60, 40]
    assert [arrival.bytes for arrival in lab.arrivals(kind="datagram")] == [60, 40]


def test_expiry_ends_open_connections_and_remembered_verdicts(lab, start):
    web, plain, expires = Server(lab), Server(lab), time.time() + 2
    routes = (Route("http", web.port, True), Route("tcp", plain.port))
    rig = start(*(Rule("s.test", route, expires=expires) for route in routes))
    clients = [rig.connect("s.test", route.port) for route in routes]
    assert [exchange(client, get()).status for client in clients] == [200, 200]
    time.sleep(max(0, expires - time.time()))
    for client in clients:
        client.sendall(get())
    assert (answer(clients[0]).reason, until_closed(clients[1])) == ("EXPIRED", b"")
    assert plain.received() == get()
