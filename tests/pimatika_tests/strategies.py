"""Random BIMs over a world so small that their contracts overlap, and every request that can tell them apart."""

from itertools import product

from hypothesis import strategies as st

from pimatika import Context, Request, Target
from tests.pimatika_tests.samples import contract

NAMES = ["a", "b", "c"]
ORIGINS = ["https://x.test", "https://a.x.test", "https://*.x.test", "tcp://x.test:443", "https://10.0.0.1"]
FIELDS = {
    "origin": ORIGINS,
    "path": ["", "/v1", "/v1/", "/v1/a"],
    "methods": [["GET"], ["GET", "POST"], ["CONNECT"], ["CONNECT", "GET"]],
    "purpose": ["p", "q"],
    "data_class": ["d", ["d", "e"]],
    "max_payload_kb": [None, 1, 2],
    "max_total_kb": [None, 1, 2],
    "allowed_networks": [None, ["10.0.0.0/24"], ["10.0.0.0/8"]],
    "services": [[], ["s"], ["s", "t"]],
}
SETTINGS = {
    "default_policy": ["DENY", "ALLOW"],
    "not_after": [None, "2030-01-01T00:00:00Z", "2040-01-01T00:00:00Z"],
    "graph": [None, ["s"], ["s", "t"]],
}


def _one_of_each(choices):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in choices.items()})


plans = st.tuples(st.dictionaries(st.sampled_from(NAMES), _one_of_each(FIELDS)), _one_of_each(SETTINGS))


@st.composite
def neighbours(draw, plan):
    """The plan after a few edits."""
    contracts, settings = {name: dict(fields) for name, fields in plan[0].items()}, dict(plan[1])
    for _ in range(draw(st.integers(1, 3))):
        name, key = draw(st.sampled_from(NAMES)), draw(st.sampled_from([*FIELDS, *SETTINGS, "remove"]))
        if key in SETTINGS:
            settings[key] = draw(st.sampled_from(SETTINGS[key]))
        elif key == "remove":
            contracts.pop(name, None)
        elif contracts:
            contracts[name] = {**contracts.get(name, contracts[min(contracts)])}
            contracts[name][key] = draw(st.sampled_from(FIELDS[key]))
    return contracts, settings


def written(plan):
    """The arguments of `bim_of`."""
    contracts, settings = plan
    sections = {key: settings[key] for key in ("default_policy", "not_after") if settings[key]}
    if settings["graph"]:
        sections["service_graph"] = {
            service: [name for name, fields in contracts.items() if service in fields["services"]]
            for service in settings["graph"]
        }
    return [_contract(name, **fields) for name, fields in contracts.items()], sections


def _contract(name, origin, path, methods, services, **rest):
    target = origin if origin.startswith("tcp") or methods == ["CONNECT"] else origin + path
    return contract(target, *methods, name=name, **{key: value for key, value in rest.items() if value})


def questions(random, count):
    """Requests with their contexts and times. Most inputs are mild, so that many requests are allowed."""
    hosts = ["x.test", "a.x.test", "b.x.test", "y.test", "10.0.0.1"]
    origins = list(product(["https", "https", "tcp", "dns"], hosts))
    for _ in range(count):
        scheme, host = random.choice(origins)
        path = random.choice(["/", "/v1", "/v1/", "/v1/a", "/v1/b", "/v10"]) if scheme == "https" else "/"
        size = random.choice([0, 0, 1024, 1025, 2049])
        request = Request(
            Target(scheme, host, None if scheme == "dns" else 443, path),
            method=random.choice([None, "GET", "POST", "PUT", "CONNECT"]) if scheme == "https" else None,
            address=host if host == "10.0.0.1" else random.choice([None, None, "203.0.113.1", "10.0.0.9", "10.9.0.9"]),
            payload_bytes=size,
            sending_bytes=random.choice([0, size]),
        )
        context = Context(
            random.choice([None, "s", "s", "t"]),
            random.choice([None, None, "p", "q"]),
            random.choice([None, None, "d", "e"]),
        )
        yield request, context, random.choice([1.8e9, 1.8e9, 1.8e9, 2.0e9, 2.3e9])
