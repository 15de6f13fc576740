"""A connection to a server that outlives its client."""

import socket

import pytest

from tests.nazelo_tests.gateway.rig import OK, Server, exchange, get, until_closed


def leave(client):
    client.shutdown(socket.SHUT_WR)
    assert until_closed(client) == b""


def hang_up(connection, _received):
    connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture(autouse=True)
def patient(start, monkeypatch):
    """However busy the machine is, a spare is still there for the next client."""
    monkeypatch.setattr("nazelo._gateway.limits.SPARE_SERVER_SECONDS", 60)


def test_the_next_client_uses_it_and_is_judged_as_ever(inspected):
    rig, server, first = inspected()
    exchange(first, get("/1"))
    leave(first)
    second = rig.connect("s.test", server.port)
    assert exchange(second, get("/closed")).status == 403
    assert exchange(second, get("/2")).body == b"ok"
    assert [row["status"] for row in rig.rows()] == [200, 403, 200]
    assert server.received() == get("/1") + get("/2")


def test_a_request_that_cannot_be_repeated_gets_a_connection_of_its_own(inspected):
    rig, server, first = inspected()
    exchange(first, get())
    leave(first)
    exchange(rig.connect("s.test", server.port), get(method="POST"), "POST")
    assert server.received() == get()
    rig.end()
    assert server.received() == get(method="POST")


def test_a_request_that_it_drops_is_sent_again_and_counted_twice(inspected):
    rig, server, first = inspected(OK, hang_up)
    exchange(first, get("/1"))
    leave(first)
    assert exchange(rig.connect("s.test", server.port), get("/2")).body == b"ok"
    assert [row["status"] for row in rig.rows()] == [200, None, 200]
    assert sum(count.bytes for count in rig.end().allowed) == len(server.received() + server.received())


def test_it_is_passed_over_once_the_name_leads_elsewhere(lab, inspected):
    rig, server, first = inspected()
    exchange(first, get("/1"))
    leave(first)
    moved = Server(lab, address="203.0.113.51", port=server.port)
    exchange(rig.connect("s.test", server.port), get("/2"))
    rig.end()
    assert (server.received(), moved.received()) == (get("/1"), get("/2"))


def test_it_is_closed_when_it_grows_old(inspected, monkeypatch):
    monkeypatch.setattr("nazelo._gateway.limits.SPARE_SERVER_SECONDS", 0.01)
    _, server, client = inspected()
    exchange(client, get())
    leave(client)
    assert server.received() == get()
