"""`nazelo run` and its allow-list, with neither of the other bricks."""

import json

import pytest

import nazelo
from tests.needs import need_ebpf, need_program


@pytest.mark.parametrize("network", ["proxy", "direct"])
def test_only_listed_destinations_are_reached(lab, request, network):
    need_program("bwrap")
    if network == "direct":
        need_ebpf()
    account = request.getfixturevalue("root" if network == "direct" else "user")
    script = f"curl -sS https://example.com; curl -s http://{lab.DENIED}; echo x >> events.jsonl; exit 3"
    flags = ["--allow", "EXAMPLE.com:443", "--network", network, "--events", "events.jsonl"]
    done = account.run(["nazelo", "run", *flags, "sh", "-c", script])
    assert (done.returncode, done.stdout) == (3, "Hello from example.com\n")
    assert f"blocked {lab.DENIED}:80" in done.stderr
    assert lab.arrivals(lab.DENIED) == []
    events = [json.loads(line) for line in (account.workspace / "events.jsonl").read_text().splitlines()]
    (blocked,) = (event["payload"] for event in events if event["event_type"] == "sandbox.network.blocked")
    assert [row["address"] for row in blocked["destinations"]] == [lab.DENIED]
    account.run(["curl", "-s", f"http://{lab.DENIED}"])
    assert lab.arrivals(lab.DENIED)


@pytest.mark.parametrize("rule", ["example.com", "a:0", "a:65536", "https://a:443", "*:443", "*.10.0.0.1:1", "a b:1"])
def test_a_rule_that_cannot_be_read_is_refused(rule):
    with pytest.raises(nazelo.SpecError, match=r"rule|wildcard"):
        nazelo.AllowList([rule])


@pytest.mark.parametrize(
    ("egress", "reason"),
    [
        (nazelo.Egress("https", "a.example.com", 443, address="203.0.113.1"), "ALLOW_LIST"),
        (nazelo.Egress("https", "example.com", 443), "NOT_IN_ALLOW_LIST"),
        (nazelo.Egress("https", "notexample.com", 443), "NOT_IN_ALLOW_LIST"),
        (nazelo.Egress("udp", "a.example.com", 443), "NOT_IN_ALLOW_LIST"),
        (nazelo.Egress("https", "a.example.com", 443, claimed_host="b.test"), "HOST_MISMATCH"),
        (nazelo.Egress("https", "a.example.com", 443, address="10.0.0.1"), "ALLOW_LIST"),
        (nazelo.Egress("https", "a.example.com", 443, address="10.0.0.2"), "GUARDED_ADDRESS"),
        (nazelo.Egress("https", "a.example.com", 443, address="64:ff9b::a00:2"), "GUARDED_ADDRESS"),
        (nazelo.Egress("https", "a.example.com", 443, address="203.0.113.1", own_address=True), "GUARDED_ADDRESS"),
        (nazelo.Egress("udp", "localhost", 123, address="127.0.0.1"), "ALLOW_LIST"),
    ],
)
def test_verdicts(egress, reason):
    verdict = nazelo.AllowList(["*.example.com:443", "10.0.0.1:443", "localhost:123/udp"]).judge(egress)
    assert (verdict.allowed, verdict.reason) == (reason == "ALLOW_LIST", reason)
