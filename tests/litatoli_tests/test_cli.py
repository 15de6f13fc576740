import json
import os
import pty
import signal
import subprocess
import time

import pytest

from litatoli import Chain, query
from tests.litatoli_tests.helpers import LITATOLI, Person, read_lines, verified


def test_append_then_verify_as_the_owner_and_as_an_auditor(owner, tmp_path):
    options = ["--event-type", "paid", "--run-id", "R", "--payload", '{"sum": 5}', "--json"]
    head = json.loads(owner.run("append", "--log-file", "chain", *options).stdout)["head"]
    verify = ["verify-chain", "--log-file", owner.folder / "chain"]
    pins = ["--expected-pubkey", owner.pubkey, "--expected-head", head]
    auditor = Person(tmp_path / "auditor", keygen=False)

    assert {"overall_ok: True", "pinned-leaf", "head pinned"} <= set(owner.run(*verify, *pins).stdout.splitlines())
    assert "head pinned (truncation only)" in auditor.run(*verify, *pins, "--fast").stdout.splitlines()
    loose = auditor.run(*verify).stdout
    assert "unpinned" in loose and "pinned-leaf" not in loose and "head pinned" not in loose
    assert os.listdir(auditor.folder) == []


def test_a_failure_names_the_line_and_the_cause(owner, chain):
    whole = chain.read_bytes()
    chain.write_bytes(whole[:-30])
    said = owner.run("verify-chain", "--log-file", chain, status=1).stdout
    assert said.startswith("overall_ok: False\ncause: torn\nline 5: ")

    chain.write_bytes(whole.replace(b'"n":2', b'"n":3'))
    result = json.loads(owner.run("verify-chain", "--log-file", chain, "--json", status=1).stdout)
    assert (result["overall_ok"], result["cause"], result["line"]) == (False, "bad_signature", 3)
    shown = owner.run("query", "--log-file", chain, status=1)
    assert shown.stdout == "" and "line 3" in shown.stderr


def test_query_counts_and_prints_the_chains_own_lines(owner, stranger, chain):
    day = owner.append(chain, 2, run_id="other")[-1].timestamp[:10]
    shown = owner.run("query", "--log-file", chain, "--run-id", "other", "--since", "2020-01-01 08:00", "--until", day)
    assert shown.stdout.splitlines()[2:] == ["2 entries with run_id=other"]
    assert shown.stderr == ""
    lines = stranger.run("query", "--log-file", chain, "--json", text=False)
    assert lines.stdout == chain.read_bytes()
    assert b"unpinned" in lines.stderr


def test_text_from_a_workload_stays_text(owner, chain):
    hostile = "\x1b[2J\x9b\u202e\u2028\r\n7 entries"
    with Chain(chain, owner.keys) as writer:
        writer.append(hostile, {hostile: hostile}, run_id=hostile)
    for options, count in ([], 7), (["--json"], 6):
        lines = owner.run("query", "--log-file", chain, *options).stdout.split("\n")[:-1]
        assert len(lines) == count and all(line.isprintable() for line in lines)


def test_stdin_takes_a_file_as_people_save_it(owner):
    events = '\ufeff{"event_type": "a"}\r\n\r\n{"payload": {"é": 1.5}, "event_type": "b", "run_id": "R"}'
    assert "appended 2 entries" in owner.run("append", "--log-file=c", "--stdin", "--run-id=D", input=events).stdout
    assert [entry[2:5] for entry in query(owner.folder / "c")] == [("D", "a", {}), ("R", "b", {"é": 1.5})]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"event_type": "a", "paylod": {}}', "unknown field 'paylod'"),
        ('{"event_type": "a", "payload": {"x": 1, "x": 2}}', "'x' appears twice"),
        ('{"event_type": "a", "payload": {"x": 1e999}}', "not a JSON number"),
        ("[" * 100_000, "nested"),
        ("x" * 20_000_000, "too large"),
    ],
    ids=range(5),
)
def test_stdin_stops_at_the_first_bad_line_and_says_how_far_it_got(owner, line, complaint):
    good = '{"event_type": "good"}\n'
    said = owner.run("append", "--log-file=c", "--stdin", input=f"{good}\n{line}\n{good}", status=2).stderr
    assert "stdin line 3: " in said and complaint in said and "events appended: 1;" in said
    assert len(read_lines(owner.folder / "c")) == 1


def test_stdin_seals_each_event_as_it_arrives_and_ctrl_c_is_quiet(owner, chain):
    command = [LITATOLI, "append", "--log-file", chain, "--stdin"]
    with subprocess.Popen(command, env=owner.environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b'{"event_type": "live"}\n{"event_')
        process.stdin.flush()
        while len(read_lines(chain)) < 6 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert (process.wait(10), process.stderr.read().strip()) == (130, b"")
    assert verified(chain, allow_torn=True).last.seq in (5, 6)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("append --log-file new", "--event-type"),
        ("append --log-file new --event-type a --payload {", "not JSON"),
        ("append --log-file . --event-type a", "Is a directory"),
        ("verify-chain --log-file new", "No such file"),
        ("verify-chain --log-file chain.jsonl --expected-pubkey=", "64 hex digits"),
        ("verify-chain --log-file chain.jsonl --witnessed-head chain.jsonl", "go together"),
        ("query --log-file chain.jsonl --since yesterday", "2030-06-30"),
        ("checkpoint --log-file chain.jsonl --output ./chain.jsonl", "would overwrite"),
        ("prove --log-file chain.jsonl --seq 6 --output new", "no entry 6"),
        ("witness serve --log a+00000000+b", "not a verifier key"),
    ],
)
def test_mistakes_exit_with_2_and_leave_nothing(owner, chain, arguments, complaint):
    done = owner.run(*arguments.split(), status=2)
    assert done.stdout == "" and complaint in done.stderr
    assert sorted(os.listdir(owner.folder)) == ["chain.jsonl", "keys"]
    assert verified(chain).last.seq == 5


def test_a_closed_pipe_is_neither_a_verdict_nor_a_traceback(owner, chain):
    reader, writer = os.pipe()
    os.close(reader)
    assert owner.run("query", "--log-file", chain, stdout=writer, status=141).stderr == ""
    os.close(writer)


def test_a_long_verification_shows_a_bar_only_on_a_terminal(owner, chain):
    owner.append(chain, 5000)
    assert owner.run("verify-chain", "--log-file", chain, "--fast").stderr == ""
    ours, theirs = pty.openpty()
    owner.run("verify-chain", "--log-file", chain, "--fast", stderr=theirs)
    drawn = os.read(ours, 65536)
    assert drawn.startswith(b"\rverifying [#")
    os.close(ours)
    os.close(theirs)
