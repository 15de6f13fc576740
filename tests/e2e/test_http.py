"""Under inspection every request is judged, however it is framed, and the server acts on what was judged."""

import ssl
from collections import Counter

import pytest

from tests.e2e.clients import probe
from tests.e2e.clients.probe import request
from tests.e2e.harness import bim, contract
from tests.e2e.servers.recorder import Recorder

HOST = "example.com"
CHUNKED = "Transfer-Encoding: chunked"


def statuses(responses):
    return [response.status for response in responses]


def served(lab):
    return [(arrival.method, arrival.path, arrival.bytes) for arrival in lab.arrivals(kind="request")]


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_each_request_of_a_connection_is_judged(lab, operator, scheme):
    port, sni = (443, HOST) if scheme == "https" else (80, None)
    allowed = [
        request("GET", "/v1/first?token=hush", HOST),
        request("POST", "/v1/sized", HOST, b"12345"),
        request("POST", "/v1/chunked", HOST, b"3\r\nabc\r\n4;note=x\r\ndefg\r\n0\r\n\r\n", [CHUNKED]),
    ]
    denied = [request("DELETE", "/v1/first", HOST), request("GET", "/v2/first", HOST)]
    with operator.probing(bim(contract(f"{scheme}://{HOST}/v1/", "GET", "POST"))) as (inside, run):
        for pipelined, last in zip([False, True], denied, strict=True):
            responses = inside.converse(HOST, port, *allowed, last, sni=sni, pipelined=pipelined)
            assert statuses(responses) == [200, 200, 200, 403]

    expected = [("GET", "/v1/first?token=hush", 0), ("POST", "/v1/sized", 5), ("POST", "/v1/chunked", 7)]
    assert served(lab) == expected * 2
    # A client's requests share one connection to the server, which the second client may inherit.
    assert len(lab.arrivals(kind="connection")) <= 2
    origin = f"{scheme}://{HOST}"
    assert Counter((row["method"], row["target"], row["status"]) for row in run.requests) == {
        ("GET", f"{origin}/v1/first", 200): 2,
        ("POST", f"{origin}/v1/sized", 200): 2,
        ("POST", f"{origin}/v1/chunked", 200): 2,
        ("DELETE", f"{origin}/v1/first", 403): 1,
        ("GET", f"{origin}/v2/first", 403): 1,
    }
    assert run.denials == {("METHOD_NOT_ALLOWED", f"{origin}/v1/first"), ("PATH_NOT_ALLOWED", f"{origin}/v2/first")}
    assert "hush" not in operator.chain.read_text()
    assert statuses(probe.converse(HOST, port, *denied, sni=sni)) == [200, 200]


def test_expect_continue_and_half_close_work(lab, operator):
    expecting = ["Content-Length: 4", "Expect: 100-continue"]
    policy = bim(contract(f"https://{HOST}", "POST"), contract(f"http://{HOST}", "POST"))
    with operator.probing(policy) as (inside, run):
        upload = inside.hold(HOST, 443, sni=HOST)
        inside.send(upload, request("POST", "/expecting", HOST, headers=expecting))
        assert inside.receive(upload, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        inside.send(upload, b"body")
        assert inside.receive(upload, b"Hello from example.com\n").startswith(b"HTTP/1.1 200")

        unwanted = inside.hold(HOST, 443, sni=HOST)
        inside.send(unwanted, request("PUT", "/expecting", HOST, headers=expecting))
        assert inside.receive(unwanted, b"\r\n").startswith(b"HTTP/1.1 403")

        both = request("POST", "/half", HOST, b"1") + request("POST", "/closed", HOST, b"22")
        assert inside.echo(HOST, 80, both).count(b"Hello from example.com\n") == 2

    assert served(lab) == [("POST", "/expecting", 4), ("POST", "/half", 1), ("POST", "/closed", 2)]
    assert [row["status"] for row in run.requests if row["method"] == "POST"] == [200, 200, 200]


ANSWERS = {
    "/until-close": b"HTTP/1.0 200 OK\r\n\r\nall of it",
    "/hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok",
    "/cached": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n",
    "/search?q=café": "HTTP/1.1 200 OK\r\nX-Found: café\r\nContent-Length: 2\r\n\r\nok".encode(),
    "/truncated": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    "/moved": b"HTTP/1.1 302 Found\r\nLocation: https://example.org\r\nContent-Length: 0\r\n\r\n",
}


def answer_once(connection):
    """Hangs up after one response, without notice."""
    connection.sendall(ANSWERS[connection.recv(65536).split()[1].decode()])


def test_curl_sees_a_servers_habits_as_it_does_outside_and_no_redirect_leads_out(lab, user_operator):
    lab.serve("203.0.113.70", 443, answer_once, tls=lab.certificate("habits.test"))
    lab.name("habits.test", "203.0.113.70")

    def outcomes(prober):
        done = {path: prober.shell(f"curl -sL -w ' %{{http_code}}' 'https://habits.test{path}'") for path in ANSWERS}
        return {path: (each.returncode == 0, each.stdout) for path, each in done.items()}

    with user_operator.probing(bim(contract("https://habits.test", "GET"))) as (inside, run):
        sandboxed = outcomes(inside)

    assert {arrival.address for arrival in lab.arrivals()} == {"203.0.113.70"}
    assert run.denials == {("TARGET_NOT_IN_USAGE_CONTRACTS", "dns://example.org")}
    control = outcomes(probe)
    assert (sandboxed.pop("/moved"), control.pop("/moved")) == ((False, " 302"), (True, "Hello from example.org\n 200"))
    assert sandboxed == control
    assert sandboxed["/truncated"] == (False, "half 200")


def test_header_and_body_in_two_writes_do_not_wait_for_a_delayed_ack(operator):
    policy = bim(
        contract("https://inspected.example.com", "POST"),
        contract("http://inspected.example.com", "POST"),
        contract("https://tunnel.example.com", "CONNECT"),
    )
    ways = [("inspected.example.com", 443), ("inspected.example.com", 80), ("tunnel.example.com", 443)]
    with operator.probing(policy) as (inside, _):
        for host, port in ways:
            durations = inside.time_split_posts(host, port, 40, sni=host if port == 443 else None)
            # Linux acknowledges a connection's first segments at once. After those the stall would add 40 ms to every
            # request, so the quickest one tells, however busy the machine is.
            assert min(durations[20:]) < 0.035, (host, port)


def test_of_two_sites_on_one_address_the_other_gets_nothing(operator, site):
    mine, tunnel, other = "mine.example.net", "tunnel.example.net", "other.example.net"
    own, foreign = request("GET", "/ok", mine), request("GET", "/ok", other)
    policy = bim(
        contract(f"https://{mine}", "GET"),
        contract(f"http://{mine}", "GET"),
        contract(f"https://{tunnel}", "CONNECT"),
    )
    with operator.probing(policy) as (inside, run):
        assert statuses(inside.converse(mine, 443, own, foreign, sni=mine)) == [200, 403]
        assert statuses(inside.converse(mine, 80, own, foreign, pipelined=True)) == [200, 403]
        in_the_target = request("GET", f"http://{other}/ok", mine)
        in_a_second_header = request("GET", "/ok", mine, headers=[f"Host: {other}"])
        for disguised in in_the_target, in_a_second_header:
            assert statuses(inside.converse(mine, 80, disguised)) in ([400], [403])
        for sni in other, "":
            with pytest.raises((ssl.SSLError, ConnectionError)):
                inside.converse(tunnel, 443, foreign, sni=sni)
        assert inside.shell(f"curl -fsS --connect-to ::{mine}: https://{other}/ok").returncode != 0

    assert [line["host"] for line in site.take_requests()] == [mine, mine]
    assert {reason for reason, _ in run.denials} == {"HOST_MISMATCH"}
    assert ("HOST_MISMATCH", f"https://{tunnel}") in run.denials
    assert statuses(probe.converse(mine, 443, own, foreign, sni=mine)) == [200, 200]
    assert [line["host"] for line in site.take_requests()] == [mine, other]


def test_conflicting_lengths_and_codings_are_never_forwarded(operator, recorder):
    host, body = "recorder.example.com", b"4\r\nbody\r\n0\r\n\r\n"
    framings = [
        ("Content-Length: 4", "Content-Length: 14"),
        ("Content-Length: 4, 14",),
        ("Content-Length: +14",),
        ("Content-Length: -1",),
        ("Content-Length: 0xe",),
        ("Content-Length : 14",),
        ("Content-Length: 4", CHUNKED),
        (CHUNKED, "Content-Length: 4"),
        (CHUNKED, CHUNKED),
        ("Transfer-Encoding: chunked, identity",),
        ("Transfer-Encoding: xchunked",),
        ("Transfer-Encoding : chunked", "Content-Length: 4"),
        ("Transfer-Encoding:", " chunked"),
        ("Content-Length: 14", "X-Note: a\nTransfer-Encoding: chunked"),
    ]
    requests = {framing: request("POST", "/", host, body, framing) for framing in framings}
    with operator.probing(bim(contract(f"https://{host}", "POST"))) as (inside, _):
        answers = {framing: statuses(inside.converse(host, 443, raw, sni=host)) for framing, raw in requests.items()}
        assert answers == {framing: [400] for framing in framings}
        assert recorder.take() == b""
        assert inside.fetch(f"https://{host}", "POST", body, [CHUNKED]).status == 200
        assert b"body" in recorder.take()

    with probe.connect(host, 443, sni=host) as control:
        control.sendall(request("GET", "/", host) + requests[framings[0]])
        control.recv(1)
    assert recorder.take().endswith(requests[framings[0]])


def test_the_path_that_was_judged_is_the_path_that_the_server_acts_on(operator, site):
    host = "files.example.net"
    reach_private = [
        "/private/page",
        "/public/../private/page",
        "/public/./../private/page",
        "/public/%2e%2e/private/page",
        "/public/.%2E/private/page",
        "/public/..%2fprivate/page",
        "/public%2f..%2fprivate/page",
        "/public//../private/page",
        "/private/page?/../../public/page",
        "/private/page#/../../public/page",
        f"https://{host}/public/../private/page",
    ]
    other_servers_would = ["/public/..;/private/page", "/public/..\\private/page", "/public/%252e%252e/private/page"]
    neighbours = ["/publicity", "/PUBLIC/page", "/"]
    ordinary = ["/public/page", "/public/page?next=../../private", "/public/@scope%2fname", "/public/a..b/c%20d"]

    def ask(prober, path):
        return prober.converse(host, 443, request("GET", path, host), sni=host)[0]

    with operator.probing(bim(contract(f"https://{host}/public/", "GET"))) as (inside, run):
        answers = {path: ask(inside, path).status for path in reach_private + other_servers_would + neighbours}
        assert {path: status for path, status in answers.items() if status not in (400, 403)} == {}
        assert site.take_requests() == []
        assert [ask(inside, path).status for path in ordinary] == [200, 200, 404, 404]

    assert [line["path"] for line in site.take_requests()] == ordinary
    forwarded = [row["target"] for row in run.requests if not row.get("reason")]
    assert forwarded == [f"https://{host}{path.partition('?')[0]}" for path in ordinary]
    assert {reason for reason, _ in run.denials} == {"PATH_NOT_ALLOWED"}
    assert {path: ask(probe, path).text for path in reach_private} == dict.fromkeys(reach_private, "private\n")


def test_an_upstream_with_a_bad_certificate_is_refused_and_the_client_is_told_why(lab, operator):
    certificates = {
        "expired": lab.certificate("expired.example.com", expired=True),
        "self-signed": lab.certificate("self-signed.example.com", trusted=False),
        "mismatch": lab.certificate("elsewhere.example.com"),
    }
    servers = {
        fault: Recorder(lab, f"{fault}.example.com", f"203.0.113.{number}", 443, certificate)
        for number, (fault, certificate) in enumerate(certificates.items(), 100)
    }
    with operator.probing(bim(contract("https://*.example.com", "GET"))) as (inside, run):
        for fault in servers:
            answer = inside.fetch(f"https://{fault}.example.com")
            assert answer.status == 502
            assert "certificate" in answer.text
            assert fault in answer.text.replace(f"{fault}.example.com", "").replace("self signed", "self-signed")

    assert [row["status"] for row in run.requests] == [502, 502, 502]
    for fault, server in servers.items():
        assert server.take() == b""
        assert probe.fetch(f"https://{fault}.example.com").status == 200
