"""Decisions a second, PimaTika against cedarpy on the same rules and requests.

    python -m bench.decisions [--rounds 9]

Both get their policy parsed beforehand and their requests ready made, and must agree on every verdict. No two
requests are alike, and a third of them are denied. Rounds are interleaved and measured in CPU time; the table holds
medians. Exits with 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import cedarpy

import pimatika
from bench.table import judged, publish

REQUESTS = 6000
CEDAR_WORK = 30_000
"""Requests times contracts, in a round: its cost grows with the policy."""


class Rule(NamedTuple):
    host: str
    prefix: str
    purpose: str


class Case(NamedTuple):
    """Each side decides all of its requests when called."""

    ours: Callable[[], list[bool]]
    cedar: Callable[[], list[bool]]


LAYOUTS: dict[str, Callable[[int], Rule]] = {
    "a host each": lambda n: Rule(f"api{n}.example.com", "/v1/", "work"),
    "a wildcard each": lambda n: Rule(f"*.zone{n}.example.com", "/v1/", "work"),
    "one host, a path each": lambda n: Rule("api.example.com", f"/v1/tenant{n}/", "work"),
    "one host, a purpose each": lambda n: Rule("api.example.com", "/v1/", f"work{n}"),
}


def as_bim(rules: list[Rule]) -> pimatika.Bim:
    common = {"data_class": "public", "allowed_methods": ["GET", "POST"], "max_payload_kb": 64}
    contracts = [
        {"name": f"c{n}", "target": f"https://{rule.host}{rule.prefix}", "purpose": rule.purpose, **common}
        for n, rule in enumerate(rules)
    ]
    return pimatika.read_unverified(json.dumps({"intent_profile": {"usage_contracts": contracts}}).encode())


def as_cedar(rules: list[Rule]) -> cedarpy.PolicySet:
    return cedarpy.PolicySet.from_str(
        "\n".join(
            f"""permit(principal, action, resource) when {{
                context.host {"like" if "*" in rule.host else "=="} "{rule.host}" && context.port == 443
                && context.path like "{rule.prefix}*" && context.purpose == "{rule.purpose}"
                && context.data_class == "public" && ["GET", "POST"].contains(context.method) && context.size <= 65536
            }};"""
            for rule in rules
        )
    )


def prepare(rules: list[Rule]) -> Case:
    random = Random(0)
    faults = [{"host": "other.example.org"}, {"path": "/admin"}, {"method": "PUT"}, {"size": 1 << 20}]
    ours, theirs = [], []
    for n in range(REQUESTS):
        rule = random.choice(rules)
        facts = {"host": rule.host.replace("*", f"h{n}"), "port": 443, "path": f"{rule.prefix}items/{n}"}
        facts |= {"purpose": rule.purpose, "data_class": "public", "method": "POST", "size": n}
        facts |= random.choice(faults) if n % 3 == 0 else {}
        target = pimatika.Target("https", facts["host"], 443, facts["path"])
        request = pimatika.Request(target, facts["method"], payload_bytes=facts["size"], sending_bytes=facts["size"])
        ours.append((request, pimatika.Context(purpose=rule.purpose, data_class="public")))
        theirs.append({"principal": 'Run::"r"', "action": 'Action::"send"', "resource": 'Net::"n"', "context": facts})
    bim, policies, entities = as_bim(rules), as_cedar(rules), cedarpy.Entities.from_json_str("[]")
    theirs = theirs[: CEDAR_WORK // len(rules)]
    case = Case(
        lambda: [pimatika.decide(bim, request, context, now=0).allowed for request, context in ours],
        lambda: [cedarpy.is_authorized(request, policies, entities).allowed for request in theirs],
    )
    if case.ours()[: len(theirs)] != case.cedar():
        sys.exit("PimaTika and cedarpy disagree on a verdict")
    return case


def rate_of(decide_all: Callable[[], list[bool]]) -> float:
    start = time.process_time()
    return len(decide_all()) / (time.process_time() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds

    rows = []
    for name, layout in LAYOUTS.items():
        runners = [runner for size in (10, 1000) for runner in prepare([layout(n) for n in range(size)])]
        samples = [[rate_of(runner) for runner in runners] for _ in range(rounds)]
        few, cedar_few, many, cedar_many = map(statistics.median, zip(*samples, strict=True))
        at_10 = [f"{few:,.0f}", f"{cedar_few:,.0f}", judged(few / cedar_few, at_least=3, digits=1)]
        at_1000 = [f"{many:,.0f}", f"{cedar_many:,.0f}", judged(many / few, at_least=0.5)]
        rows.append([name, *at_10, *at_1000])
    heads = ["PimaTika, 10", "cedarpy, 10", "Ratio (3+)", "PimaTika, 1,000", "cedarpy, 1,000", "Of 10 (0.5+)"]
    return publish(["Contracts", *heads], rows)


if __name__ == "__main__":
    sys.exit(main())
