import posixpath
from ipaddress import ip_address
from random import Random
from urllib.parse import unquote

import pytest
from ada_url import URL
from hypothesis import given, settings
from hypothesis import strategies as st

from pimatika import Context, PimatikaError, Request, Route, Target, decide, open_contracts, read_unverified, routes
from tests.pimatika_tests.samples import FULL, NOW, ask, bim_of, contract, question, reason
from tests.pimatika_tests.strategies import plans, questions, written

NO_CONTRACT = "TARGET_NOT_IN_USAGE_CONTRACTS"
FAULTS = [
    ("BIM_EXPIRED", {"now": 5e9}),
    (NO_CONTRACT, {"target": "https://api.example.com:8443/v1/"}),
    ("NOT_A_SERVICE_EDGE", {"service": None}),
    ("PURPOSE_MISMATCH", {"purpose": "Send-Invoices"}),
    ("DATA_CLASS_MISMATCH", {"data_class": "pub"}),
    ("NOT_IN_DECLARED_EGRESS", {"egress": ("https://other.test",)}),
    ("HOST_MISMATCH", {"claimed_host": ""}),
    ("GUARDED_ADDRESS", {"address": "10.20.0.1"}),
    ("METHOD_NOT_ALLOWED", {"method": "DELETE"}),
    ("PATH_NOT_ALLOWED", {"target": "https://api.example.com/v2/"}),
    ("PAYLOAD_TOO_LARGE", {"payload_bytes": 65537}),
    ("BUDGET_EXHAUSTED", {"spent": {"billing": 4 << 20}}),
    ("CONTRACT", {}),
]


@pytest.mark.parametrize("step", range(len(FAULTS)), ids=[name for name, _ in FAULTS])
def test_the_first_failing_check_gives_the_reason(step):
    inputs = {"target": "https://api.example.com/v1/x", "method": "POST", "service": "mailer", "payload_bytes": 65536}
    for _, fault in reversed(FAULTS[step:]):
        inputs |= fault
    decision = ask(read_unverified(FULL.encode()), **inputs)
    assert (decision.allowed, decision.reason) == (FAULTS[step][0] == "CONTRACT", FAULTS[step][0])


def test_zero_contracts_deny_everything():
    assert {decide(bim_of(), r, c, now=now).reason for r, c, now in questions(Random(0), 200)} == {NO_CONTRACT}


def test_a_contract_that_is_no_edge_of_the_service_is_closed():
    bim = read_unverified(FULL.encode())
    reasons = [reason(bim, "tcp://db.example.com:5432", service=name) for name in ("worker", "mailer", "unknown")]
    assert reasons == ["CONTRACT", "NOT_A_SERVICE_EDGE", "NOT_A_SERVICE_EDGE"]


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        *((host, True) for host in ("a.example.com", "a.b.c.example.com")),
        *((host, False) for host in ("example.com", "notexample.com", "a.example.com.evil.test", "*.example.com")),
        *((host, False) for host in (".example.com", "evil.test/.example.com", "evil.test\0.example.com", "")),
    ],
)
def test_a_wildcard_covers_sub_domains_only(host, allowed):
    assert ask(bim_of(contract("https://*.Example.com.")), Target("https", host, 443), "GET").allowed is allowed


@pytest.mark.parametrize("spelling", ["BÜCHER.test", "xn--bcher-kva.test.", "bu\u0308cher\u3002test:443"])
def test_a_host_has_one_verdict_however_it_is_spelled(spelling):
    bim = bim_of(contract("https://bücher.test"), default_policy="ALLOW")
    assert [reason(bim, f"https://{spelling}", method) for method in ("GET", "PUT")] == [
        "CONTRACT",
        "METHOD_NOT_ALLOWED",
    ]


@pytest.mark.parametrize("host", ["A.test", "a.test.", "0xcb.0.113.1", "3405803777", "::ffff:cb00:7101", "2001:DB8::1"])
def test_no_spelling_of_a_named_host_falls_to_the_default_policy(host):
    named = ["https://a.test", "https://203.0.113.1", "https://[2001:db8::1]"]
    bim = bim_of(*(contract(url, name=url) for url in named), default_policy="ALLOW")
    assert not ask(bim, Target("https", host, 443), "PUT").allowed


def test_tcp_covers_http_on_its_port_and_not_the_reverse():
    tcp, https = bim_of(contract("tcp://a.test:443")), bim_of(contract("https://a.test", "CONNECT"))
    urls = ["tcp://a.test:443", "https://a.test", "http://a.test:443", "udp://a.test:443", "tcp://a.test:444"]
    assert [ask(tcp, url).allowed for url in urls] == [True, True, True, False, False]
    assert [ask(https, url).allowed for url in urls] == [False, True, False, False, False]
    assert reason(https, "tcp://a.test:443", purpose="other") == "PURPOSE_MISMATCH"


def test_connect_alone_is_a_tunnel_and_beside_other_methods_the_list_holds():
    def allowed(*methods):
        bim = bim_of(contract("https://a.test", *methods))
        return [method for method in ("CONNECT", "GET", "PUT") if ask(bim, "https://a.test", method).allowed]

    assert allowed("CONNECT") == ["CONNECT", "GET", "PUT"]
    assert allowed("CONNECT", "GET") == ["CONNECT", "GET"]
    assert allowed("GET") == ["GET"]


def test_without_a_method_only_a_path_that_is_given_counts():
    bim = bim_of(contract("https://a.test/v1/"))
    assert [ask(bim, f"https://a.test{path}").allowed for path in ("", "/v1/x", "/admin")] == [True, True, False]


def under(prefix, path):
    return ask(bim_of(contract(f"https://a.test{prefix}")), Target("https", "a.test", 443, path), "GET").allowed


def test_a_prefix_matches_whole_segments():
    paths = ["/v1", "/v1/", "/v1/a/b", "/v10", "/v1.json", "/V1/a", "/"]
    assert [under("/v1", path) for path in paths] == [True, True, True, False, False, False, False]
    assert [under("/v1/", path) for path in paths] == [False, True, True, False, False, False, False]
    assert under("/é/@a%2fb", "/%c3%a9/@a%2Fb/c")


@pytest.mark.parametrize(
    "rest",
    [
        "@scope%2fname",
        "a%20b",
        "a..b",
        "main...dev",
        ".well-known/x",
        "./a",
        "a//b",
        "a;v=1",
        "50%25",
        "%e9",
        "a?../..",
    ],
)
def test_ordinary_paths_pass_under_a_prefix(rest):
    assert under("/v1/", f"/v1/{rest}")


@pytest.mark.parametrize(
    "path",
    [
        *(f"/v1/{up}/admin" for up in ("..", "%2e%2e", ".%2E", "%252e%252e", "%25252525252e.", "..;x", "..%3b", "...")),
        *(
            f"/v1/{up}/admin"
            for up in ("..%20", "..%00", ".%09.", "%c0%ae%c0%ae", "%u002e%u002e", "%ef%bc%8e%ef%bc%8e")
        ),
        *(
            "/v1/..%2fadmin",
            "/v1/a%2f..%2f..%2fadmin",
            "/v1/..\\admin",
            "/v1/..%5cadmin",
            "/v1/..",
            "/v1/..#",
            "/v1/..?",
        ),
        *(
            "/v1%2fadmin",
            "//v1/a",
            "/admin/../v1/a",
            "/%761/a",
            "v1/a",
            "*",
            "",
            "/v1/a b",
            "/v1/é",
            "/v1/" + "a" * 5000,
        ),
    ],
    ids=lambda path: path[:40],
)
def test_a_path_that_a_server_could_read_as_outside_is_refused(path):
    assert not under("/v1/", path)
    assert under("/", path)


PREFIXED = bim_of(contract("https://a.test/v1/"))


@settings(max_examples=400)
@given(st.lists(st.sampled_from([".", "..", "/", "\\", "%2e", "%2F", "%5c", "%25", "2e", ";", "%09", "%", "a"])))
def test_an_allowed_path_stays_inside_in_every_reading(pieces):
    path = "/v1/" + "".join(pieces)
    if ask(PREFIXED, Target("https", "a.test", 443, path), "GET").allowed:
        for decoded in (path, unquote(path), unquote(unquote(path))):
            without_parameters = "/".join(segment.partition(";")[0] for segment in decoded.split("/"))
            for reading in (posixpath.normpath(without_parameters), URL("https://a.test" + decoded).pathname):
                assert (reading + "/").startswith("/v1/")


@pytest.mark.parametrize(
    ("target", "networks", "address", "allowed"),
    [
        ("a.test", [], "203.0.113.1", True),
        ("a.test", [], "10.20.0.1", False),
        ("a.test", [], "nonsense", False),
        ("a.test", ["10.20.0.0/16"], "10.20.255.255", True),
        ("a.test", ["10.20.0.0/16"], "::ffff:10.20.0.1", True),
        ("a.test", ["10.20.0.0/16"], "64:ff9b::10.20.0.1", False),
        ("a.test", ["10.20.0.0/16"], "10.21.0.0", False),
        ("a.test", ["10.20.0.0/16"], "203.0.113.1", True),
        ("a.test", ["::/0"], "10.20.0.1", False),
        ("a.test", ["fd00::/8"], "fd00::1", True),
        ("10.20.0.1", [], "10.20.0.1", True),
        ("10.20.0.1", [], "10.20.0.2", False),
        ("localhost", [], "127.0.0.1", True),
        ("localhost", [], "::1", True),
        ("localhost", [], "10.20.0.1", False),
    ],
)
def test_a_guarded_address_needs_allowed_networks_or_its_own_contract(target, networks, address, allowed):
    bim = bim_of(contract(f"https://{target}", allowed_networks=networks))
    assert reason(bim, f"https://{target}", "GET", address=address) == ("CONTRACT" if allowed else "GUARDED_ADDRESS")


def test_the_machines_own_address_is_guarded():
    own = {"address": "203.0.113.1", "own_address": True}
    assert reason(bim_of(contract("https://a.test")), "https://a.test", **own) == "GUARDED_ADDRESS"
    assert reason(bim_of(default_policy="ALLOW"), "https://203.0.113.1", **own) == "GUARDED_ADDRESS"
    assert ask(bim_of(contract("https://a.test", allowed_networks=["203.0.113.1"])), "https://a.test", **own).allowed
    assert ask(bim_of(contract("https://203.0.113.1")), "https://203.0.113.1", **own).allowed


@pytest.mark.parametrize("suffix", ["example.com", "localhost"])
def test_a_wildcard_is_no_way_to_a_guarded_address(suffix):
    bim = bim_of(
        contract(f"https://*.{suffix}"),
        contract("https://127.0.0.1", name="literal"),
        contract(f"https://inside.{suffix}", "POST", name="inside", allowed_networks=["127.0.0.0/8"]),
    )
    assert reason(bim, f"https://x.{suffix}", "GET", address="127.0.0.1") == "GUARDED_ADDRESS"
    assert reason(bim, f"https://inside.{suffix}", "GET", address="127.0.0.1") == "METHOD_NOT_ALLOWED"


def test_default_allow_covers_only_public_hosts_that_no_contract_names():
    bim = bim_of(contract("https://a.test"), contract("https://*.b.test", name="b"), default_policy="ALLOW")
    assert ask(bim, "udp://other.test:53") == (True, "DEFAULT_POLICY", None)
    assert reason(bim, "https://b.test") == "DEFAULT_POLICY"
    assert reason(bim, "tcp://a.test:22") == reason(bim, "http://x.b.test") == NO_CONTRACT
    assert reason(bim, "https://other.test", claimed_host="a.test") == "HOST_MISMATCH"
    assert reason(bim, "https://other.test", address="192.168.0.1") == "GUARDED_ADDRESS"
    for host in ("localhost", "x.localhost", "0x7f.1", "[::1]", "[::ffff:10.0.0.1]"):
        assert reason(bim, f"http://{host}") == "GUARDED_ADDRESS"


def test_the_first_contract_by_name_is_charged_until_its_budget_is_spent():
    bim = bim_of(*(contract("https://a.test", name=name, max_total_kb=1) for name in "ba"))

    def charged(sending, **spent):
        decision = ask(bim, "https://a.test", "GET", sending_bytes=sending, spent=spent)
        return decision.contract.name if decision.allowed else decision.reason

    assert [charged(24, a=1000), charged(25, a=1000), charged(0, a=1024)] == ["a", "b", "b"]
    assert charged(0, a=1024, b=1024) == charged(1025) == "BUDGET_EXHAUSTED"


def test_one_contract_can_be_asked_by_itself():
    bim = bim_of(contract("https://a.test"), contract("https://a.test", "GET", "PUT", name="b"), default_policy="ALLOW")
    assert decide(bim, *question("https://a.test", "GET"), now=NOW, only="b").contract.name == "b"
    assert not decide(bim, *question("https://a.test", "PUT"), now=NOW, only="a").allowed
    assert not decide(bim, *question("https://other.test"), now=NOW, only="a").allowed


def first_failure(bim, contract, request, context):
    """The order of checks for one contract, written the slow and obvious way."""
    (scheme, host, _, path), rule = request.target, contract.target
    address = request.address and ip_address(request.address)
    checks = {
        NO_CONTRACT: (host.endswith(rule.host[1:]) if contract.wildcard else host == rule.host),
        "NOT_A_SERVICE_EDGE": not bim.service_graph or contract.name in bim.service_graph.get(context.service, ()),
        "PURPOSE_MISMATCH": context.purpose in (None, contract.purpose),
        "DATA_CLASS_MISMATCH": context.data_class in (None, *contract.data_classes),
        "GUARDED_ADDRESS": request.address in (None, "203.0.113.1", rule.host)
        or any(address in network for network in contract.allowed_networks),
        "METHOD_NOT_ALLOWED": not contract.inspected or request.method in (None, *contract.methods),
        "PATH_NOT_ALLOWED": request.method == "CONNECT"
        or (request.method, path) == (None, "/")
        or path == rule.path
        or path.startswith(rule.path.removesuffix("/") + "/"),
        "PAYLOAD_TOO_LARGE": request.payload_bytes <= (contract.max_payload_bytes or 1e9),
        "BUDGET_EXHAUSTED": request.sending_bytes <= (contract.max_total_bytes or 1e9),
        "CONTRACT": False,
    }
    assert scheme != "tcp"
    return next((step, name) for step, (name, passed) in enumerate(checks.items()) if not passed)


@settings(max_examples=150)
@given(plans, st.integers())
def test_any_order_of_contracts_decides_as_the_furthest_contract_does(plan, seed):
    contracts, sections = written(plan)
    bim = bim_of(*contracts, **sections | {"default_policy": "DENY"})
    for request, context, _ in questions(Random(seed), 200):
        if request.target.scheme == "tcp" or not contracts:
            continue
        outcomes = {contract: first_failure(bim, contract, request, context) for contract in bim.contracts}
        step, expected = max(outcomes.values())
        furthest = min((contract for contract in outcomes if outcomes[contract][0] == step), key=lambda c: c.name)
        assert decide(bim, request, context, now=NOW) == (expected == "CONTRACT", expected, furthest if step else None)


@pytest.mark.parametrize(
    ("contracts", "expected"),
    [
        ([("https://a.test", "CONNECT")], [Route("https", 443, False)]),
        ([("https://a.test", "CONNECT"), ("https://*.test", "GET")], [Route("https", 443, True)]),
        ([("tcp://a.test:443",), ("https://a.test", "CONNECT")], [Route("tcp", 443, False)]),
        ([("tcp://a.test:443",), ("https://a.test", "GET")], [Route("tcp", 443, True)]),
        ([("http://a.test:443", "CONNECT"), ("https://a.test", "CONNECT")], [Route("tcp", 443, True)]),
        ([("udp://a.test:80",), ("http://a.test", "GET")], [Route("udp", 80, False), Route("http", 80, True)]),
        ([("https://b.test", "GET")], []),
    ],
)
def test_a_destination_is_inspected_if_any_contract_needs_it(contracts, expected):
    bim = bim_of(*(contract(*each, name=str(number)) for number, each in enumerate(contracts)))
    assert routes(bim, "a.test", Context(), now=NOW) == expected


def test_routes_of_the_default_policy():
    bim = bim_of(default_policy="ALLOW")
    assert routes(bim, "a.test", Context(), now=NOW) == [Route("tcp", None), Route("udp", None)]
    assert routes(bim, "a.test", Context(egress=("https://a.test",)), now=NOW) == [Route("tcp", 443)]
    assert routes(bim, "10.0.0.1", Context(), now=NOW) == []


def test_what_is_open_follows_the_context():
    bim = read_unverified(FULL.encode())

    def names(now=NOW, **context):
        opened = open_contracts(bim, Context(**context), now=now)
        assert opened == [c for c in bim.contracts if routes(bim, c.target.host, Context(**context), now=now)]
        for each in bim.contracts:
            assert decide(bim, Request(each.target), Context(**context), now=now).allowed == (each in opened)
        return [each.name for each in opened]

    assert names(service="worker") == ["billing", "db"]
    assert names(service="mailer") == names(service="worker", data_class="public") == ["billing"]
    assert names(service="worker", egress=("tcp://db.example.com:5432",)) == ["db"]
    assert names(service="worker", purpose="other") == names(service="worker", now=5e9) == []
    with pytest.raises(PimatikaError, match="must name its service"):
        names()
    with pytest.raises(PimatikaError, match="'wroker' is not in") as error:
        names(service="wroker")
    assert "'worker'" in error.value.hint
