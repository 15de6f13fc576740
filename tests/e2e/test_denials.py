"""What a denial looks like to the workload, to the person who reads the summary, and to a CI job."""

import re
import socket
import time

import pytest
from ruamel.yaml import YAML

from tests.e2e.clients import probe
from tests.e2e.harness import PYTHON, bim, contract

UNLISTED = "TARGET_NOT_IN_USAGE_CONTRACTS"
API = contract("https://example.com/v1/", "GET", name="api")


def quickest(attempt):
    """The best of five says what the product costs, whatever else the machine is doing."""
    durations = []
    for _ in range(5):
        started = time.monotonic()
        attempt()
        durations.append(time.monotonic() - started)
    return min(durations)


def test_a_denial_is_quick_and_sealed_and_the_next_request_works(lab, operator):
    destinations = [("example.org", 443), ("example.com", 80), (lab.DENIED, 443)]
    errors = dict(zip(destinations, [socket.gaierror, ConnectionRefusedError, ConnectionRefusedError], strict=True))
    with operator.probing(bim(API)) as (inside, run):
        assert inside.each("echo", destinations) == errors
        assert quickest(lambda: inside.each("echo", destinations)) < 0.1
        assert quickest(lambda: inside.fetch("https://example.com/v1/", "POST")) < 0.1
        assert lab.arrivals() == []
        assert inside.fetch("https://example.com/v1/").status == 200

    assert run.denials == {
        (UNLISTED, "dns://example.org"),
        (UNLISTED, "http://example.com"),
        (UNLISTED, f"https://{lab.DENIED}"),
        ("METHOD_NOT_ALLOWED", "https://example.com/v1/"),
    }
    assert len(run.decisions) == 5, "a repeated denial was sealed again"
    assert run.returncode == 0
    probe.each("echo", destinations)
    assert len(lab.arrivals(kind="connection")) == 1 + len(destinations)


def test_an_allow_is_on_disk_before_the_server_hears_of_it(lab, operator):
    sealed_at_arrival = []
    port = lab.serve("203.0.113.95", handler=lambda _: sealed_at_arrival.append(run.allows))
    lab.name("witness.test", "203.0.113.95")

    with operator.probing(bim(contract(f"tcp://witness.test:{port}"))) as (inside, run):
        inside.receive(inside.hold("witness.test", port), b"\n")

    assert sealed_at_arrival == [{f"tcp://witness.test:{port}"}]


def test_the_403_names_the_reason_and_the_summary_names_the_remedy(lab, operator):
    script = """
        curl -sS -X DELETE https://example.com/v1/items -w '%{http_code}\\n'
        curl -sS https://example.com/admin -w '%{http_code}\\n'
        curl -sS https://example.org
    """
    run = operator.run(bim(API), script)

    method, path, _ = run.stdout.split("403\n")
    assert "METHOD_NOT_ALLOWED" in method
    assert "PATH_NOT_ALLOWED" in path
    assert lab.arrivals() == []
    for reason, target in run.denials:
        assert f"DENY {reason}  {target}" in run.stderr
    assert "allowed_methods" in run.stderr
    assert "target: https://example.org" in run.stderr
    assert run.stderr.splitlines()[-1] == f"run_id: {run.run_id} · exit=6 · PimaTika-decided, NaZelo-enforced · sealed"
    assert operator.control(script).stdout.count("Hello") == 3


def test_the_suggested_contracts_let_the_same_job_pass(lab, user_operator):
    urls = [
        "https://example.org",
        f"http://{lab.DENIED}",
        f"http://[{lab.DENIED6}]",
        f"http://{lab.DENIED}:{lab.serve(lab.DENIED)}",
    ]
    script = f"curl -sS {' '.join(urls)}"
    refused = user_operator.run(bim(), script)
    assert lab.arrivals() == []

    suggested = [YAML().load(text) for text in re.findall(r"add the contract (\{.*\})", refused.stderr)]
    run = user_operator.run(bim(*suggested), script, "--fail-on-deny")

    assert (run.returncode, run.stdout.count("Hello")) == (0, len(urls)), run


@pytest.mark.parametrize(
    "attempt",
    ["https://example.org", "http://192.0.2.123", "-X POST https://example.com/v1/"],
    ids=["name", "address", "method"],
)
def test_fail_on_deny_fails_a_job_that_ignored_a_denial(operator, attempt):
    run = operator.run(bim(API), f"curl -s {attempt}; true", "--fail-on-deny")

    assert run.returncode == 123, run
    assert len(run.denials) == 1


def test_fail_on_deny_leaves_a_job_alone_that_kept_to_its_contracts(operator):
    script = f"""
        curl -fsS https://example.com/v1/
        # What many runtimes ask as they start.
        getent hosts $(uname -n) localhost; getent ahosts $(uname -n)
        {PYTHON} -c 'import socket; socket.getfqdn(); socket.getfqdn("example.com")'
        # The answer finds its socket closed, and the kernel says so with ICMP.
        {PYTHON} -c 'import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b"bye", ("example.com", 7))'
        sleep 0.2
        exit 3
    """
    run = operator.run(bim(API, contract("udp://example.com:7")), script, "--fail-on-deny")

    assert (run.returncode, run.denials, run.blocked) == (3, set(), []), run


def test_on_deny_drop_times_out_and_is_sealed_all_the_same(lab, operator):
    closed = [(lab.DENIED, 7), (lab.DENIED6, 7), ("example.com", 80)]
    with operator.probing(bim(contract("tcp://example.com:7")), "--on-deny", "drop") as (inside, run):
        assert inside.echo("example.com") == b"ping"
        assert inside.each("echo", closed, timeout=0.2) == dict.fromkeys(closed, TimeoutError)
        with pytest.raises(TimeoutError):
            inside.echo_datagram(lab.DENIED, timeout=0.2)

    assert len(lab.arrivals(kind="connection")) == 1
    assert lab.arrivals(kind="datagram") == []
    targets = [f"tcp://{lab.DENIED}:7", f"tcp://[{lab.DENIED6}]:7", "http://example.com", f"udp://{lab.DENIED}:7"]
    assert run.denials == {(UNLISTED, target) for target in targets}
    assert all(isinstance(answer, bytes) for answer in probe.each("echo", closed).values())


OPTIONS = {
    "defaults": ([], {}),
    "drop": (["--on-deny", "drop"], {}),
    "egress": (["--egress", "https://example.com"], {}),
    "declared": (["--purpose", "testing", "--data-class", "public"], {}),
    "publish": (["--publish", "8099"], {}),
    "fail-on-deny": (["--fail-on-deny"], {}),
    "none": (["--network", "none"], {}),
    "direct": (["--network", "direct"], {}),
    "parent-proxy": ([], {"HTTPS_PROXY": "http://203.0.113.10:7", "NO_PROXY": "example.org"}),
}


@pytest.mark.parametrize(
    ("account", "option"),
    [(who, option) for who in ("user", "root") for option in OPTIONS if (who, option) != ("user", "direct")],
    indirect=["account"],
)
def test_zero_contracts_deny_everything(lab, operator, option):
    flags, environment = OPTIONS[option]
    on_host = lab.serve("127.0.0.1")
    streams = [("example.com", 7), (lab.ALLOWED, 7), (lab.ALLOWED6, 7), ("localhost", on_host)]
    with operator.probing(bim(), *flags, env=environment) as (inside, run):
        inside.each("echo", streams, timeout=0.1)
        inside.each("echo_datagram", [lab.ALLOWED], timeout=0.1)
        inside.shell('test -z "$NAZELO_PROXY" || curl -m 5 -x "$NAZELO_PROXY" https://example.com http://example.com')

    assert lab.arrivals() == lab.queries() == []
    assert run.allowed == []
    assert not run.allows
    probe.each("echo", streams)
    assert len(lab.arrivals(kind="connection")) == len(streams)


def test_a_contract_closes_when_the_run_declares_another_purpose(lab, user_operator):
    script = "curl -fsS https://example.com/v1/"

    run = user_operator.run(bim(API), script, "--purpose", "marketing")

    assert run.returncode != 0
    assert lab.arrivals() == lab.queries() == []
    assert {reason for reason, _ in run.denials} == {"PURPOSE_MISMATCH"}
    assert user_operator.run(bim(API), script, "--purpose", "testing").stdout == "Hello from example.com\n"
