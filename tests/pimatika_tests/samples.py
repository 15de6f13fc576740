"""BIMs and requests for the tests."""

import json
from pathlib import Path

from pimatika import Context, Request, decide, parse_target, read_unverified

GOLDEN = Path(__file__).parent / "golden"
NOW = 1_800_000_000.0

FULL = """\
# Reviewed by the platform team.
name: invoice-agent
version: 3
not_after: 2099-06-30T00:00:00Z
default_policy: DENY
intent_profile:
  usage_contracts:
  - name: billing
    target: https://api.example.com/v1/  # Café accounts only.
    purpose: send-invoices
    data_class: [public, internal]
    allowed_methods: [GET, POST]
    max_payload_kb: 64
    max_total_kb: 4096
  - name: db
    target: tcp://db.example.com:5432
    purpose: send-invoices
    data_class: internal
    allowed_networks: [10.20.0.0/16]
service_graph:
  worker: [billing, db]
  mailer: [billing]
secrets:
- name: BILLING_TOKEN
  source: env:BILLING_TOKEN
  contracts: [billing]
process:
  allowed_executables: [/usr/bin/git, /usr/lib/git-core/]
  max_processes: 64
  max_memory_mb: 1024
  timeout_s: 600
filesystem:
  read_only: [~/.pyenv]
  read_write: [~/.cache/pip]
  hidden: [.env]
environment: [CI, NODE_ENV]
"""


def contract(target, *methods, name="a", purpose="work", data_class="public", **more):
    if target.startswith("http"):
        more["allowed_methods"] = list(methods or ["GET"])
    return {"name": name, "target": target, "purpose": purpose, "data_class": data_class, **more}


def text_of(*contracts, **sections):
    return json.dumps({"intent_profile": {"usage_contracts": contracts}, **sections}, indent=2).encode()


def bim_of(*contracts, **sections):
    return read_unverified(text_of(*contracts, **sections))


def edited(old, new):
    """`FULL` with one change."""
    assert old in FULL
    return FULL.replace(old, new, 1).encode()


def question(target, method=None, **more):
    """A request and its context. `target` is a URL or a `Target`."""
    context = Context(**{name: more.pop(name) for name in Context._fields if name in more})
    return Request(parse_target(target) if isinstance(target, str) else target, method, **more), context


def ask(bim, target, method=None, now=NOW, **more):
    return decide(bim, *question(target, method, **more), now=now)


def reason(bim, target, method=None, **more):
    return ask(bim, target, method, **more).reason
