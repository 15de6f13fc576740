"""A secret's value reaches its own contract's server, and nothing else."""

import base64
import subprocess

from tests.e2e.harness import bim, contract
from tests.e2e.servers.application import GIT_PASSWORD

VALUE = "sk-live-4d1f0b7c92e6a8350d"


def with_secret(*contracts):
    """The secret TOKEN belongs to the first contract."""
    return bim(*contracts, secrets=[{"name": "TOKEN", "source": "env:TOKEN", "contracts": [contracts[0]["name"]]}])


def basic(password):
    return base64.b64encode(f"agent:{password}".encode()).decode()


def test_git_push_authenticates_with_the_placeholder(operator, site):
    branch = operator.account.name
    script = f"""
        set -e
        git init --quiet project && cd project
        git -c user.name=Agent -c user.email=agent@example.com commit --quiet --allow-empty -m 'From inside'
        git push --quiet https://agent:$TOKEN@code.example.net/app/git/project.git +HEAD:refs/heads/{branch}
        printf %s "$TOKEN"
    """
    policy = with_secret(contract("https://code.example.net/app/git/", "GET", "POST", name="code"))

    run = operator.run(policy, script, env={"TOKEN": GIT_PASSWORD})

    assert run.returncode == 0, run
    assert subprocess.check_output(["git", "-C", site.repository, "log", "--format=%s", branch]) == b"From inside\n"
    assert {line["authorization"] for line in site.take_requests()} == {"", f"Basic {basic(GIT_PASSWORD)}"}
    assert {(use["name"], use["contract"]) for use in run.rows("sandbox.secret.used", "uses")} == {("TOKEN", "code")}
    everything = run.stdout + run.stderr + operator.chain.read_text()
    assert GIT_PASSWORD not in everything
    assert basic(GIT_PASSWORD) not in everything
    with_the_placeholder = operator.control(script, env={"TOKEN": run.stdout})
    assert "Authentication failed" in with_the_placeholder.stderr


def test_a_placeholder_sent_anywhere_else_stays_a_placeholder(lab, operator, recorder):
    policy = with_secret(
        contract("https://recorder.example.com/paid/", "GET", "POST", name="paid"),
        contract("https://recorder.example.com/free/", "GET"),
        contract("https://other.example.com", "GET"),
        contract("https://tunnel.example.com", "CONNECT"),
    )
    with operator.probing(policy, env={"TOKEN": VALUE}) as (inside, run):
        placeholder = inside.shell('printf %s "$TOKEN"').stdout
        bearer = [f"Authorization: Bearer {placeholder}"]
        for url in "https://other.example.com", "https://tunnel.example.com", "https://recorder.example.com/free/":
            assert inside.fetch(url, headers=bearer).status == 200
        in_the_open = f"https://recorder.example.com/paid/{placeholder}?key={placeholder}"
        assert inside.fetch(in_the_open, "POST", placeholder.encode()).status == 200
        assert recorder.take().count(placeholder.encode()) == 4
        assert run.rows("sandbox.secret.used", "uses") == []

        assert inside.fetch("https://recorder.example.com/paid/", headers=bearer).status == 200
        assert f"Bearer {VALUE}\r\n".encode() in recorder.take()

    assert [each.headers["authorization"] for each in lab.arrivals(kind="request")] == [f"Bearer {placeholder}"] * 2
    assert [(use["contract"], use["count"]) for use in run.rows("sandbox.secret.used", "uses")] == [("paid", 1)]
    assert VALUE not in placeholder + run.stderr + operator.chain.read_text()


def test_a_secret_stays_with_its_contract_where_another_goes_or_it_has_been_before(lab, operator):
    other_value = "sk-test-77c1e09b35a2f4d86b"
    policy = bim(
        contract("https://example.com/paid/", "GET", name="paid"),
        contract("https://example.com/free/", "GET"),
        contract("https://other.example.com", "GET", name="other"),
        secrets=[
            {"name": "TOKEN", "source": "env:TOKEN", "contracts": ["paid"]},
            {"name": "OTHER", "source": "env:OTHER", "contracts": ["other"]},
        ],
    )
    with operator.probing(policy, env={"TOKEN": VALUE, "OTHER": other_value}) as (inside, _):
        token, other = inside.shell('echo "$TOKEN" "$OTHER"').stdout.split()
        for url in "https://example.com/paid/", "https://example.com/free/", "https://other.example.com":
            assert inside.fetch(url, headers=[f"Authorization: {token} {other}"]).status == 200

    arrived = [each.headers["authorization"] for each in lab.arrivals(kind="request")]
    assert arrived == [f"{VALUE} {other}", f"{token} {other}", f"{token} {other_value}"]


def test_a_server_that_echoes_the_secret_gives_back_the_placeholder(operator, site):
    url = "https://api.example.net/app/reflect"
    bearer = 'curl -fsS -H "Authorization: Bearer $TOKEN"'
    echoes = [
        f"{bearer} {url}/body",
        f"{bearer} {url}/trickle",
        f"{bearer} --compressed {url}/compressed",
        f"{bearer} {url}/header -w '%header{{x-seen}}'",
        f'curl -fsS -u "agent:$TOKEN" {url}/body',
    ]
    script = "; echo; ".join([*echoes, 'echo "$TOKEN"'])

    run = operator.run(with_secret(contract("https://api.example.net", "GET")), script, env={"TOKEN": VALUE})

    *answers, placeholder = run.stdout.splitlines()
    assert placeholder != VALUE
    assert answers == [f"Bearer {placeholder}"] * 4 + [f"Basic {basic(placeholder)}"], run
    real = [f"Bearer {VALUE}"] * 4 + [f"Basic {basic(VALUE)}"]
    assert [line["authorization"] for line in site.take_requests()] == real
    assert VALUE not in run.stderr + operator.chain.read_text()
    assert operator.control(script, env={"TOKEN": VALUE}).stdout.splitlines()[:-1] == real
