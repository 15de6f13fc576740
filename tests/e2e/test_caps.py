"""max_payload_kb and max_total_kb, measured at the server."""

from tests.e2e.clients import probe
from tests.e2e.harness import bim, contract
from tests.e2e.servers.recorder import Recorder

KB = 1024
URL = "https://recorder.example.com"
CHUNKED = ["Transfer-Encoding: chunked"]


def filler(size):
    """Bytes that no header and no chunk's frame holds."""
    return b"#" * size


def in_chunks(*sizes):
    return b"".join(b"%x\r\n%b\r\n" % (size, filler(size)) for size in [*sizes, 0])


def test_no_server_receives_a_body_over_max_payload(operator, recorder):
    with operator.probing(bim(contract(URL, "POST", max_payload_kb=4))) as (inside, run):
        for body, headers in (filler(4 * KB), []), (in_chunks(3 * KB, KB), CHUNKED):
            assert inside.fetch(URL, "POST", body, headers).status == 200
            assert recorder.take().count(b"#") == 4 * KB

        refusal = inside.fetch(URL, "POST", filler(4 * KB + 1))
        assert (refusal.status, "PAYLOAD_TOO_LARGE" in refusal.text) == (403, True)
        assert recorder.take() == b""

        for sizes in [4 * KB, 1], [100] * 100, [300 * KB]:
            assert inside.fetch(URL, "POST", in_chunks(*sizes), CHUNKED).status == 403
            received = recorder.take()
            assert received.count(b"#") <= 4 * KB
            assert not received.endswith(b"\r\n0\r\n\r\n"), "a body that was cut looks whole"

        # Nor does a body's frame carry what the body may not.
        extension = b"1;x=%b\r\n#\r\n0\r\n\r\n" % filler(8 * KB)
        inside.fetch(URL, "POST", extension, CHUNKED)
        assert recorder.take().count(b"#") <= 4 * KB

    assert run.denials == {("PAYLOAD_TOO_LARGE", URL)}
    assert probe.fetch(URL, "POST", filler(300 * KB)).status == 200
    assert recorder.take().count(b"#") == 300 * KB


def test_curl_is_told_why_a_large_upload_is_refused(operator, recorder):
    operator.account.write("upload", filler(5000 * KB))
    script = f"curl -sS --data-binary @upload {URL}; curl -sS -H Expect: --data-binary @upload {URL}"

    run = operator.run(bim(contract(URL, "POST", max_payload_kb=64)), script)

    assert run.stdout.count("PAYLOAD_TOO_LARGE") == 2, run
    assert recorder.take() == b""


def test_max_total_holds_across_requests_and_connections_with_headers_counted(operator, recorder):
    policy = bim(contract(URL, "GET", "POST", max_total_kb=8), contract("https://example.com", "GET"))
    padded = [f"X-Padding: {'#' * 1500}"]
    with operator.probing(policy) as (inside, run):
        answers = [inside.fetch(URL, "POST", filler(1500)) for _ in range(3)]
        answers += [inside.fetch(URL, "GET", headers=padded) for _ in range(4)]
        assert inside.fetch("https://example.com").status == 200

    assert [answer.status for answer in answers] == [200] * 5 + [403] * 2
    assert "BUDGET_EXHAUSTED" in answers[-1].text
    received = len(recorder.take())
    assert received <= 8 * KB
    assert sum(row["bytes"] for row in run.allowed if row["host"] == "recorder.example.com") == received
    assert run.denials == {("BUDGET_EXHAUSTED", URL)}
    assert [probe.fetch(URL, "GET", headers=padded).status for _ in range(7)] == [200] * 7


def test_where_requests_are_not_seen_max_payload_is_per_connection(lab, operator, recorder):
    plain = Recorder(lab, "sink.test", "203.0.113.94", 9000)
    policy = bim(contract("tcp://sink.test:9000", max_payload_kb=4), contract(URL, "CONNECT", max_payload_kb=4))
    with operator.probing(policy) as (inside, run):
        for _ in range(2):
            inside.pour("sink.test", 9000, filler(4 * KB))
            assert len(plain.take()) == 4 * KB
        inside.each("pour", [("sink.test", 9000, filler(500 * KB))])
        assert len(plain.take()) <= 4 * KB

        assert inside.fetch(URL, "POST", filler(KB)).status == 200
        recorder.take()
        inside.each("fetch", [(URL, "POST", filler(500 * KB))])
        assert len(recorder.take()) <= 4 * KB

    assert run.denials == {("PAYLOAD_TOO_LARGE", "tcp://sink.test:9000"), ("PAYLOAD_TOO_LARGE", URL)}
    probe.pour("sink.test", 9000, filler(500 * KB))
    assert len(plain.take()) == 500 * KB


def test_max_total_is_shared_by_connections_at_once_and_holds_for_udp(lab, operator):
    sink = Recorder(lab, "sink.test", "203.0.113.94", 9000)
    policy = bim(contract("tcp://sink.test:9000", max_total_kb=8), contract("udp://example.com:7", max_total_kb=2))
    with operator.probing(policy) as (inside, run):
        connections = [inside.hold("sink.test", 9000) for _ in range(6)]
        inside.each("send", [(number, filler(3 * KB)) for number in connections])
        inside.each("release", connections)
        for _ in range(2):
            assert inside.echo_datagram("example.com", 7, filler(KB)) == filler(KB)
        inside.each("echo_datagram", ["example.com"], timeout=0.2)

    received = len(sink.take())
    assert 6 * KB <= received <= 8 * KB
    assert [arrival.bytes for arrival in lab.arrivals(kind="datagram")] == [KB, KB]
    assert {row["host"]: row["bytes"] for row in run.allowed} == {"sink.test": received, "example.com": 2 * KB}
    assert run.denials == {("BUDGET_EXHAUSTED", "tcp://sink.test:9000"), ("BUDGET_EXHAUSTED", "udp://example.com:7")}
    assert probe.echo_datagram("example.com") == b"ping"
