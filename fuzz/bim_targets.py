"""A target is refused, or two other URL parsers find the same host and port in it; and its decision replays.

python fuzz/bim_targets.py -max_total_time=60
"""

import json
import sys
from ipaddress import ip_address
from urllib.parse import urlsplit

import atheris
from ada_url import URL

with atheris.instrument_imports(include=["pimatika"]):
    from pimatika import Context, PimatikaError, Request, decide, parse_target, read_unverified, record, replay, suggest

BIM = read_unverified(b"""
default_policy: ALLOW
intent_profile:
  usage_contracts:
  - {name: a, target: "https://a/v/", purpose: p, data_class: d, allowed_methods: [GET]}
""")


def same_host(ours: str, theirs: str) -> bool:
    if not theirs.startswith("["):
        return ours == theirs.removesuffix(".")
    address = ip_address(theirs[1:-1])
    return ip_address(ours) in (address, address.ipv4_mapped)


def try_url(text: str) -> None:
    try:
        target = parse_target(text)
    except PimatikaError as error:
        assert str(error).isprintable()
        return
    standard, canonical = URL(text), urlsplit(str(target))
    assert same_host(target.host, standard.hostname)
    assert target.port == int(standard.port or 443) == (canonical.port or 443)
    assert target.host == canonical.hostname
    assert parse_target(str(target)) == target

    request = Request(target, "GET")
    decision = decide(BIM, request, now=0)
    assert decision.reason != "CONTRACT" or standard.pathname.startswith("/v/")
    stored = json.loads(json.dumps(record(BIM, request, Context(), decision, now=0)))
    assert replay(BIM, stored) == decision
    assert (suggest(BIM, stored) or "").isprintable()


def try_bytes(raw: bytes) -> None:
    text = raw.decode(errors="surrogateescape")
    for start in "https://", "https://[::", "https://a/v/":
        try_url(start + text)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
