import json
import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pimatika import PimatikaError, Target, decide, read_record, read_unverified, record, replay, suggest
from pimatika._yaml import parse
from tests.pimatika_tests.samples import FULL, GOLDEN, NOW, bim_of, contract, question
from tests.pimatika_tests.strategies import plans, questions, written

BIM = read_unverified(FULL.encode())


def recorded(bim, target, method=None, now=NOW, **more):
    request, context = question(target, method, **more)
    decision = decide(bim, request, context, now=now)
    stored = json.dumps(record(bim, request, context, decision, now=now), ensure_ascii=False).encode()
    assert len(stored) < 40_000
    assert replay(bim, json.loads(stored)) == decision
    return json.loads(stored)


def test_golden_records_decide_and_record_the_same(signer):
    bim = signer.open((GOLDEN / "bim.signed.yaml").read_bytes())
    records = [json.loads(line) for line in (GOLDEN / "decisions.jsonl").read_bytes().splitlines()]
    assert len({each["reason"] for each in records}) == 13
    for golden in records:
        request, context, now = read_record(golden)
        assert record(bim, request, context, replay(bim, golden), now=now) == golden


@settings(max_examples=30)
@given(plans, st.integers())
def test_every_decision_replays(plan, seed):
    contracts, sections = written(plan)
    bim = bim_of(*contracts, **sections)
    for request, context, now in questions(Random(seed), 50):
        request = request._replace(spent={"a": 1024, "b": 5})
        decision = decide(bim, request, context, now=now)
        assert replay(bim, record(bim, request, context, decision, now=now)) == decision


def test_the_last_instant_before_expiry_replays():
    for now, verdict in (math.nextafter(BIM.not_after, 0), "ALLOW"), (BIM.not_after, "DENY"):
        assert recorded(BIM, "https://api.example.com", service="worker", now=now)["verdict"] == verdict


@pytest.mark.parametrize("odd", ["a" * 100_000, "a" * 100_000 + "/../../x", "\udcff", "\x1b[2J"], ids=range(4))
def test_whatever_a_workload_sends_gives_a_small_record_that_replays(odd):
    api = Target("https", "api.example.com", 443, "/v1/")
    for inputs in (
        {"target": api._replace(path=f"/v1/{odd}"), "method": "GET"},
        {"target": api._replace(host=odd)},
        {"target": api, "method": odd},
        {"target": api, "claimed_host": odd},
    ):
        denial = recorded(BIM, service="worker", **inputs)
        assert denial["verdict"] == "DENY"
        assert (suggest(BIM, denial) or "").isprintable()


def test_a_record_holds_no_query_and_says_that_nothing_was_declared():
    stored = recorded(BIM, Target("https", "api.example.com", 443, "/v1/x?key=hunter2"), "GET", service="worker")
    assert (stored["verdict"], stored["target"]) == ("ALLOW", "https://api.example.com/v1/x")
    assert (stored["purpose"], stored["data_class"]) == (None, None)
    assert "hunter2" not in json.dumps(stored)


def test_a_malformed_record_is_refused():
    good = recorded(BIM, "https://api.example.com/v1/", "GET", service="worker")
    bad = [[], *({key: good[key] for key in good.keys() - {name}} for name in good)]
    bad += [good | {name: 1.5} for name in good]
    changes = {"v": 2, "time": "2027-01-01", "target": "https://other.test", "bim": "blake3:0", "payload_bytes": -1}
    bad += [good | {name: value} for name, value in {**changes, "spent": {"billing": "x"}, "egress": ["x"]}.items()]
    for each in bad:
        with pytest.raises(PimatikaError):
            replay(BIM, each)


@pytest.mark.parametrize(
    ("target", "method", "more"),
    [
        ("https://new.test/v2/items/123", "POST", {"purpose": "a: b", "data_class": "pii"}),
        ("https://a.test/v2/x", "GET", {}),
        ("https://new.test:8443", "CONNECT", {}),
        ("udp://[2001:db8::1]:53", None, {}),
        ("tcp://new.test:5432", None, {"address": "10.0.0.1"}),
        (Target("dns", "new.test"), None, {}),
    ],
)
def test_the_suggested_contract_allows_what_was_denied(target, method, more):
    existing = contract("https://a.test/v1/")
    suggestion = suggest(bim_of(existing), recorded(bim_of(existing), target, method, **more))
    amended = bim_of(existing, parse(suggestion.removeprefix("add the contract ")).plain())
    allowed = recorded(amended, target, method, **more)
    assert allowed["verdict"] == "ALLOW"
    assert suggest(amended, allowed) is None


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"method": "PUT"}, "add PUT to the allowed_methods of billing"),
        ({"payload_bytes": 100_000}, "raise the max_payload_kb of billing to 256"),
        ({"spent": {"billing": 4 << 20}}, "raise the max_total_kb of billing to 8192"),
        ({"address": "10.1.2.3"}, 'add "10.1.2.3/32" to the allowed_networks of billing'),
        ({"data_class": "pii"}, "add pii to the data_class of billing"),
        ({"service": "cron"}, "add billing to the edges of cron in service_graph"),
        ({"egress": ("https://other.test",)}, "run with --egress https://api.example.com"),
        ({"claimed_host": "other.test"}, None),
        ({"target": "https://api.example.com/v1/../admin"}, None),
    ],
)
def test_the_suggested_change(more, expected):
    inputs = {"target": "https://api.example.com/v1/x", "method": "POST", "service": "worker"} | more
    assert suggest(BIM, recorded(BIM, **inputs)) == expected
