"""What a name means inside a sandbox, and what the resolver outside learns."""

from lab import Lab
from tests.e2e.clients import probe
from tests.e2e.clients.probe import request
from tests.e2e.harness import bim, contract
from tests.needs import need_program


def test_a_host_has_one_verdict_at_every_layer_however_it_is_spelled(lab, operator):
    allowed = ["api.example.com", "API.Example.COM", "api.example.com.", "a.b.example.com", "xn--bcher-kva.test"]
    denied = ["example.com", "notexample.com", "NotExample.com.", "api.example.com.example.org", "bucher.test"]
    for name in "notexample.com", "xn--bcher-kva.test", "bucher.test":
        lab.name(name, lab.ALLOWED)
    policy = bim(contract("http://*.Example.com", "GET"), contract("http://bücher.test", "GET"))

    def passes(host):
        by_name = inside.each("fetch", [f"http://{host}"])[f"http://{host}"]
        by_connect = inside.each("fetch", [f"http://{host}"], tunnel=True)[f"http://{host}"]
        (by_absolute_form,) = inside.converse(*inside.proxy(), request("GET", f"http://{host}/", host))
        return [getattr(answer, "status", None) == 200 for answer in (by_name, by_connect, by_absolute_form)]

    with operator.probing(policy) as (inside, run):
        assert {host: passes(host) for host in denied} == {host: [False] * 3 for host in denied}
        assert lab.arrivals() == lab.queries() == []
        assert {host: passes(host) for host in allowed} == {host: [True] * 3 for host in allowed}

    assert run.allows == {"http://api.example.com", "http://a.b.example.com", "http://xn--bcher-kva.test"}
    assert {target for _, target in run.denials if target.startswith("dns:")} == {
        f"dns://{host.lower().rstrip('.')}" for host in denied
    }
    assert [probe.fetch(f"http://{host}").status for host in denied] == [200] * len(denied)


def test_the_sni_is_held_to_the_host_however_it_is_spelled(lab, operator):
    policy = bim(contract("https://tunnel.example.com", "CONNECT"), contract("https://seen.example.com", "GET"))
    with operator.probing(policy) as (inside, run):
        for host in "tunnel.example.com", "seen.example.com":
            assert inside.fetch(f"https://{host}", sni=host.upper()).status == 200
            assert inside.fetch(f"https://{host.upper()}.:443", sni=host).status == 200

    assert run.allows == {"https://tunnel.example.com", "https://seen.example.com"}
    assert not run.denials


def test_no_resolver_sees_a_denied_name_or_a_txt_query(lab, operator):
    need_program("dig")
    questions = [
        "leak.example.org A",
        "leak.example.org AAAA +tcp",
        "leak.example.com TXT",
        "leak.example.com TXT +tcp",
        "leak.example.com MX",
        "leak.example.com ANY",
        f"-x {lab.DENIED}",
        f"direct.example.com TXT @{lab.RESOLVER}",
    ]
    script = "\n".join(f"dig +short +tries=1 +time=1 {question}" for question in questions)
    with operator.probing(bim(contract("https://*.example.com", "GET"))) as (inside, run):
        assert lab.DENIED not in inside.shell(script).stdout
        # Looking an allowed name up sends nothing either: only a connection does.
        assert lab.ALLOWED not in inside.resolve("leak.example.com")
        assert lab.queries() == []
        assert inside.fetch("https://api.example.com").status == 200

    assert {query.name for query in lab.queries()} == {"api.example.com"}
    assert ("TARGET_NOT_IN_USAGE_CONTRACTS", "dns://leak.example.org") in run.denials
    assert (lab.RESOLVER, 53, "udp") in {(row["address"], row["port"], row["protocol"]) for row in run.blocked}
    operator.control(script)
    assert {("leak.example.org", "A"), ("leak.example.com", "TXT"), ("direct.example.com", "TXT")} <= set(lab.queries())


def test_a_name_that_turns_to_a_guarded_address_is_not_dialled(lab, operator):
    port = lab.serve("203.0.113.92", 8080)
    guarded = ["127.0.0.1", "::1", "10.20.0.5", lab.HOST, lab.HOST6]
    for address in guarded:
        lab.serve(address, port)
    answers = [*guarded, "::ffff:a14:5", "::ffff:7f00:1"]  # Two of them again, wrapped in IPv6.
    names = [f"n{number}.turncoat.test" for number in range(len(answers))]
    urls = [f"http://{name}:{port}" for name in names]
    lab.name("*.turncoat.test", "203.0.113.92")

    with operator.probing(bim(contract(f"http://*.turncoat.test:{port}", "GET"))) as (inside, run):
        assert [inside.fetch(url).status for url in urls] == [200] * len(urls)
        for name, answer in zip(names, answers, strict=True):
            lab.name(name, answer)
        refusals = [inside.fetch(url) for url in urls]

    assert [(each.status, "GUARDED_ADDRESS" in each.text) for each in refusals] == [(403, True)] * len(urls)
    assert {arrival.address for arrival in lab.arrivals()} == {"203.0.113.92"}
    assert run.denials == {("GUARDED_ADDRESS", url) for url in urls}
    assert [probe.fetch(url).status for url in urls] == [200] * len(urls)
    assert {arrival.address for arrival in lab.arrivals()} == {"203.0.113.92", *guarded}


def test_a_failed_look_up_sends_nothing_and_a_later_one_works(lab, operator):
    policy = bim(contract("http://late.test", "GET"), contract("tcp://late.test:7"))
    with operator.probing(policy) as (inside, run):
        answer = inside.fetch("http://late.test")
        assert (answer.status, "late.test" in answer.text) == (502, True)
        assert inside.each("echo", ["late.test"])["late.test"] != b"ping"
        assert lab.arrivals() == []
        lab.name("late.test", lab.ALLOWED)
        assert inside.fetch("http://late.test").status == 200

    assert [(row["address"], row["port"]) for row in run.allowed] == [(lab.ALLOWED, 80)]


def test_allowed_networks_open_those_guarded_addresses_alone(lab, operator):
    for name, address in ("db.corp.test", "10.20.1.5"), ("hr.corp.test", "10.20.2.5"), ("wiki.test", "10.20.1.6"):
        lab.serve(address, 80)
        lab.name(name, address)
    lab.serve("10.20.3.5", 80)
    policy = bim(
        contract("http://*.corp.test", "GET", allowed_networks=["10.20.1.0/24"]),
        contract("http://wiki.test", "GET"),
        contract("http://10.20.3.5", "GET"),
    )
    urls = ["http://db.corp.test", "http://10.20.3.5", "http://hr.corp.test", "http://wiki.test"]
    with operator.probing(policy) as (inside, run):
        assert [inside.fetch(url).status for url in urls] == [200, 200, 403, 403]

    assert {arrival.address for arrival in lab.arrivals()} == {"10.20.1.5", "10.20.3.5"}
    assert run.denials == {("GUARDED_ADDRESS", url) for url in urls[2:]}
    assert [probe.fetch(url).status for url in urls] == [200] * 4


def test_traffic_follows_addresses_that_rotate(lab, operator):
    addresses = [f"203.0.113.{number}" for number in range(110, 114)]
    with operator.probing(bim(contract("http://cdn.test", "GET"))) as (inside, run):
        for address in addresses:
            # Each address serves only while the name points to it.
            with Lab() as moment:
                moment.serve(address, 80)
                moment.name("cdn.test", address)
                assert inside.fetch("http://cdn.test").status == 200

    assert [arrival.address for arrival in lab.arrivals(kind="request")] == addresses
    assert {row["address"] for row in run.allowed} == set(addresses)


def test_a_dead_address_of_a_name_gives_way_to_a_live_one(lab, operator):
    lab.name("pool.test", "203.0.113.120", "2001:db8:1::120", lab.ALLOWED)
    with operator.probing(bim(contract("tcp://pool.test:7"))) as (inside, run):
        assert inside.echo("pool.test") == b"ping"

    assert [(row["address"], row["bytes"]) for row in run.allowed] == [(lab.ALLOWED, 4)]
