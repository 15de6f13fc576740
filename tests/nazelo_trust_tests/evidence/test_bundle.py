"""`export`, and what can be done to a bundle on its way."""

import codecs
import json

import pytest

import litatoli
import nazelo_trust
from tests.nazelo_trust_tests.evidence.forge import BIMS, CHAIN, GOLDEN, GOLDEN_KEY, SEAL, failures

HEADER, *LINES = (GOLDEN / "bundle.jsonl").read_bytes().splitlines()


@pytest.fixture
def audit(tmp_path):
    """Audits a bundle of these lines, whose header a forger has kept in step with them."""

    def audit(entries, **changes):
        header = json.loads(HEADER) | {"lines": len(entries)} | changes
        (tmp_path / "bundle").write_bytes(b"\n".join([json.dumps(header).encode(), *entries]))
        return nazelo_trust.audit_bundle(tmp_path / "bundle", expected_pubkey=GOLDEN_KEY)

    return audit


def export(output, run_id="RUN-PROXY", *, chain=CHAIN, bim=None):
    return nazelo_trust.export(chain, run_id=run_id, bim=bim or BIMS[run_id], output=output)


@pytest.mark.parametrize("run_id", BIMS)
def test_a_bundle_holds_the_bim_and_its_run_and_nothing_else(tmp_path, run_id):
    count = export(tmp_path / "bundle", run_id)
    header, *lines = (tmp_path / "bundle").read_bytes().splitlines()
    assert lines == [line for line in CHAIN.read_bytes().splitlines() if json.loads(line)["run_id"] == run_id]
    bim = BIMS[run_id].read_text()
    assert json.loads(header) == {"format": "nazelo-trust/bundle", "v": 1, "run_id": run_id, "lines": count, "bim": bim}
    verdict = nazelo_trust.audit_bundle(tmp_path / "bundle", expected_pubkey=GOLDEN_KEY).verdict
    assert verdict == ("unfinished" if run_id == "RUN-KILLED" else "verified")


def test_any_dropped_repeated_or_reordered_entry_fails(audit):
    assert audit(LINES).ok
    for at in range(len(LINES) - 1):
        before, (first, second), after = LINES[:at], LINES[at : at + 2], LINES[at + 2 :]
        for changed in [second], [first, first, second], [second, first]:
            assert audit([*before, *changed, *after]).verdict == "failed", (at, len(changed))


def test_a_dropped_seal_never_verifies(audit):
    assert audit(LINES[:-1]).verdict == "unfinished"
    assert "cut short" in failures(audit(LINES[:-1], lines=len(LINES)))["signatures"]


def test_an_added_entry_of_another_run_fails(audit):
    foreign = CHAIN.read_bytes().splitlines()[len(LINES)]
    assert "belongs to another run, RUN-KILLED" in failures(audit([*LINES, foreign]))["complete"]


def test_a_changed_entry_is_named_by_its_line_in_the_file(audit):
    changed = [line.replace(b'"argv":["sh","job.sh"],"cwd"', b'"argv":["sh","jab.sh"],"cwd"') for line in LINES]
    assert failures(audit(changed))["signatures"].startswith("line 4: the Ed25519 signature does not match")


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({"run_id": "RUN-OTHER"}, "complete"),
        ({"bim": BIMS["RUN-DIRECT"].read_text()}, "bim"),
        ({"bim": BIMS["RUN-PROXY"].read_text().replace("[GET, POST]", "[GET, POST, PUT]")}, "bim"),
        ({"bim": "]["}, "bim"),
    ],
)
def test_a_changed_header_fails(audit, change, check):
    assert list(failures(audit(LINES, **change))) == [check]


def test_a_bundle_saved_on_windows_verifies(tmp_path):
    (tmp_path / "bundle").write_bytes(codecs.BOM_UTF8 + b"\r\n".join([HEADER, b"", *LINES, b"", b""]))
    assert nazelo_trust.audit_bundle(tmp_path / "bundle", expected_pubkey=GOLDEN_KEY).ok


def test_a_later_version_is_not_guessed_at(audit):
    with pytest.raises(nazelo_trust.TrustError, match="version 2"):
        audit(LINES, v=2, run_id=None)


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe", b"[]", LINES[0], b'{"x":' + b"[" * 100_000, HEADER.replace(b"invoice", b"\\ud800"), HEADER[:-9]],
    ids=range(7),
)
def test_another_kind_of_file_is_no_bundle(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(nazelo_trust.TrustError, match="is not a bundle"):
        nazelo_trust.audit_bundle(tmp_path / "file", expected_pubkey=GOLDEN_KEY)


def test_a_run_between_the_entries_of_others_and_a_change_of_key(proxy, tmp_path):
    digest = litatoli.RunDigest()
    with litatoli.Chain(proxy.chain, proxy.keys) as chain:
        for kind, payload in proxy.events:
            chain.append("confidential", {}, run_id="RUN-NEIGHBOUR")
            payload |= {"entries": digest.count, "digest": digest.hex} if kind == SEAL else {}
            digest.add(chain.append(kind, payload, run_id=proxy.run_id))
    proxy.rotate_key()
    bundle = tmp_path / "bundle"
    export(bundle, chain=proxy.chain)
    assert b"confidential" not in bundle.read_bytes()
    for key in proxy.keys, litatoli.load_keys():
        assert nazelo_trust.audit_bundle(bundle, expected_pubkey=key.public_key, bim_pubkey=GOLDEN_KEY).ok


def test_an_entry_after_the_seal_is_exported_too(proxy, tmp_path):
    proxy.events.append(proxy.events[3])
    proxy.sign()
    export(tmp_path / "bundle", chain=proxy.chain)
    result = nazelo_trust.audit_bundle(
        tmp_path / "bundle", expected_pubkey=proxy.keys.public_key, bim_pubkey=GOLDEN_KEY
    )
    assert "after the run's seal" in failures(result)["complete"]


def test_a_refused_export_leaves_every_file_as_it_was(tmp_path):
    chain, old, unsigned = (tmp_path / name for name in ("chain", "old", "bim.yaml"))
    chain.write_bytes(CHAIN.read_bytes())
    old.write_text("an earlier bundle")
    unsigned.write_text(BIMS["RUN-PROXY"].read_text().partition("signature:")[0])
    (tmp_path / "link").symlink_to(chain)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for words, output, options in [
        ("holds no run RUN-TYPO", old, {"run_id": "RUN-TYPO", "bim": BIMS["RUN-PROXY"]}),
        ("used the BIM", old, {"bim": BIMS["RUN-DIRECT"]}),
        ("is not signed", old, {"bim": unsigned}),
        ("would destroy evidence", chain, {}),
        ("would destroy evidence", tmp_path / "link", {}),
        ("not a regular file", tmp_path, {}),
        ("cannot write", tmp_path / "absent" / "bundle", {}),
    ]:
        with pytest.raises(nazelo_trust.TrustError, match=words):
            export(output, chain=chain, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
