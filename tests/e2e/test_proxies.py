"""The gateway as a proxy for the workload, and behind a proxy itself."""

import base64
import re

import pytest

from tests.e2e.clients import probe
from tests.e2e.harness import bim, contract
from tests.e2e.servers.daemons import ParentProxy


@pytest.fixture(scope="session")
def standing_parent(session_lab):
    return ParentProxy(session_lab)


@pytest.fixture
def parent(standing_parent):
    standing_parent.take_log()
    return standing_parent


def peers(lab):
    """By Host header, whether the request came straight from the lab's host."""
    return {each.headers["host"]: each.peer in (lab.HOST, lab.HOST6) for each in lab.arrivals(kind="request")}


def test_nazelo_proxy_speaks_connect_and_absolute_form_under_the_same_rules(lab, operator):
    policy = bim(
        contract("https://seen.example.com", "GET"),
        contract("https://tunnel.example.com", "CONNECT"),
        contract("http://plain.example.com", "GET"),
        contract("tcp://example.com:7"),
    )
    allowed = ["https://seen.example.com", "https://tunnel.example.com", "http://plain.example.com"]
    denied = ["https://example.org", "http://example.org", f"https://{lab.ALLOWED}", "-X PUT https://seen.example.com"]
    with operator.probing(policy) as (inside, run):
        for url in allowed:
            assert inside.shell(f"curl -sS -x $NAZELO_PROXY {url}").stdout == f"Hello from {url.split('/')[2]}\n"
        assert inside.echo("example.com", 7, tunnel=True) == b"ping"
        for url in denied:
            assert "403" in inside.shell(f"curl -fsS -x $NAZELO_PROXY {url}").stderr, url
        with pytest.raises(ConnectionRefusedError, match="403"):
            inside.echo("example.com", 80, tunnel=True)

    requests = lab.arrivals(kind="request")
    assert [(each.method, each.path) for each in requests] == [("GET", "/")] * 3
    assert not [name for each in requests for name in each.headers if name.startswith("proxy-")]
    assert "example.org" not in {query.name for query in lab.queries()}
    assert run.allows == {*allowed, "tcp://example.com:7"}
    assert ("METHOD_NOT_ALLOWED", "https://seen.example.com") in run.denials
    assert ("TARGET_NOT_IN_USAGE_CONTRACTS", "http://example.org") in run.denials
    assert probe.fetch("https://example.org").status == 200


def test_allowed_traffic_chains_through_a_corporate_proxy_whose_password_stays_outside(lab, operator, parent):
    corporate = lab.certificate("portal.example.com", trusted=False)
    lab.serve("203.0.113.93", 443, tls=corporate)
    lab.name("portal.example.com", "203.0.113.93")
    bundle = operator.account.write("../corporate.pem", lab.CA.read_text() + corporate.certificate.read_text())
    environment = {"HTTPS_PROXY": parent.url, "NO_PROXY": "localhost,near.example.com", "SSL_CERT_FILE": str(bundle)}
    hosts = ["portal.example.com", "tunnel.example.com", "near.example.com"]
    policy = bim(
        contract("https://portal.example.com", "GET"),
        contract("https://tunnel.example.com", "CONNECT"),
        contract("https://near.example.com", "GET"),
    )
    with operator.probing(policy, env=environment) as (inside, run):
        for host in hosts:
            assert inside.shell(f"curl -sS https://{host}").stdout == f"Hello from {host}\n"
        assert inside.shell("curl -fsS https://example.org").returncode != 0
        with pytest.raises(ConnectionRefusedError):
            inside.connect(parent.address, parent.port)
        visible = inside.shell("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -ras '' /run").stdout

    assert peers(lab) == {"portal.example.com": False, "tunnel.example.com": False, "near.example.com": True}
    assert set(re.findall(r"CONNECT (\S+) HTTP", parent.take_log())) == {f"{host}:443" for host in hosts[:2]}
    assert "NAZELO_PROXY" in visible
    everything = visible + run.stderr + operator.chain.read_text() + repr(lab.arrivals())
    assert parent.password not in everything
    assert base64.b64encode(f"staff:{parent.password}".encode()).decode() not in everything
    assert operator.control("curl -sS https://example.org", env=environment).stdout == "Hello from example.org\n"
    assert peers(lab)["example.org"] is False


def test_passing_https_proxy_in_does_not_pass_its_password(lab, user_operator, parent):
    policy = bim(contract("https://example.com", "GET"), environment=["HTTPS_PROXY"])

    run = user_operator.run(policy, "env; curl -sS https://example.com", env={"HTTPS_PROXY": parent.url})

    assert run.stdout.endswith("Hello from example.com\n"), run
    assert parent.password not in run.stdout
    assert peers(lab) == {"example.com": False}


def test_a_parent_proxy_that_refuses_is_named_and_never_bypassed(lab, user_operator, parent):
    environment = {"HTTPS_PROXY": parent.url.replace(parent.password, "mistyped-0b7e")}
    policy = bim(contract("https://seen.example.com", "GET"), contract("https://tunnel.example.com", "CONNECT"))
    with user_operator.probing(policy, env=environment) as (inside, run):
        answer = inside.fetch("https://seen.example.com")
        assert inside.shell("curl -fsS https://tunnel.example.com").returncode != 0

    assert (answer.status, "proxy" in answer.text) == (502, True)
    assert "mistyped-0b7e" not in answer.text + run.stderr + user_operator.chain.read_text()
    assert lab.arrivals() == []


def test_a_parent_proxy_does_not_lead_to_guarded_addresses(lab, user_operator, parent):
    lab.serve("10.20.0.5", 443, tls=lab.certificate("intranet.example.com"))
    lab.name("intranet.example.com", "10.20.0.5")
    environment, script = {"HTTPS_PROXY": parent.url}, "curl -sS https://intranet.example.com"

    run = user_operator.run(bim(contract("https://*.example.com", "GET")), script, env=environment)

    assert lab.arrivals() == []
    assert run.denials == {("GUARDED_ADDRESS", "https://intranet.example.com")}
    assert user_operator.control(script, env=environment).stdout == "Hello from intranet.example.com\n"
