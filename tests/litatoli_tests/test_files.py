"""Folders that a hostile workload can write to, and sudo."""

import os

import pytest

from litatoli import Chain, LitatoliError, OutputFile, verify_chain
from tests.litatoli_tests.helpers import verified

PLANTS = {
    "link": lambda path, victim: path.symlink_to(victim),
    "dangling link": lambda path, victim: path.symlink_to(victim.with_name("new")),
    "hard link": lambda path, victim: path.hardlink_to(victim),
    "pipe": lambda path, _: os.mkfifo(path),
    "folder": lambda path, _: path.mkdir(),
}


@pytest.mark.parametrize("plant", PLANTS)
def test_nothing_is_written_through_what_was_planted(owner, tmp_path, plant):
    victim, path = tmp_path / "victim", owner.folder / "evidence"
    victim.write_text("precious\n")
    PLANTS[plant](path, victim)
    with pytest.raises(LitatoliError):
        owner.append(path, 1)
    with pytest.raises(LitatoliError):
        OutputFile(path)
    with pytest.raises(LitatoliError):
        verify_chain(path)
    assert victim.read_text() == "precious\n"
    assert not (tmp_path / "new").exists()


def test_open_files_are_not_redirected(owner, tmp_path):
    folder, elsewhere = tmp_path / "out/deep", tmp_path / "elsewhere"
    elsewhere.mkdir()
    with Chain(folder / "chain", owner.keys) as chain, OutputFile(folder / "receipt") as receipt:
        (folder / "chain").write_bytes(b'{"v":1,')
        moved = folder.rename(tmp_path / "moved")
        folder.symlink_to(elsewhere)
        chain.append("step", {})
        receipt.write(b"signed")
    assert os.listdir(elsewhere) == []
    assert verified(moved / "chain").last.seq == 2
    assert (moved / "receipt").read_bytes() == b"signed"


def test_an_output_that_was_never_written_changes_nothing(tmp_path):
    (tmp_path / "old").write_text("the last receipt")
    for name in "old", "new":
        OutputFile(tmp_path / name).close()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "the last receipt"}
    with OutputFile(tmp_path / "old") as file:
        file.write(b"short")
    assert (tmp_path / "old").read_text() == "short"


def test_under_sudo_everything_is_the_invoking_users(user, sudo):
    script = """
        litatoli keygen
        litatoli append --log-file new/chain --event-type a
        printf '{"v"' >> new/chain
        litatoli rotate-key --log-file new/chain
        litatoli witness-sign --log-file new/chain --output heads/head
    """
    done = sudo.run(["sh", "-ec", script])
    assert done.returncode == 0, done.stderr
    assert (user.home / ".config/litatoli/ed25519.key").exists()
    assert {(path.stat().st_uid, path.stat().st_gid) for path in user.home.rglob("*")} == {(user.uid, user.gid)}
    assert user.run(["litatoli", "append", "--log-file", "new/chain", "--event-type", "b"]).returncode == 0


def test_under_sudo_a_users_link_leads_only_to_the_users_folders(user, sudo, tmp_path):
    assert (
        user.run(["sh", "-ec", f"litatoli keygen; mkdir own; ln -s own mine; ln -s {tmp_path} roots"]).returncode == 0
    )
    append = ["litatoli", "append", "--event-type", "a", "--log-file"]
    assert sudo.run([*append, "mine/sub/chain"]).returncode == 0
    refused = sudo.run([*append, "roots/sub/chain"])
    assert (refused.returncode, os.listdir(tmp_path)) == (2, [])
    assert "a link to another user's folder" in refused.stderr


def test_a_folder_that_is_closed_to_the_user_is_named(user):
    done = user.run(
        ["sh", "-c", "litatoli keygen; mkdir -m 500 ro; litatoli append --event-type a --log-file ro/chain"]
    )
    assert done.returncode == 2
    assert "cannot open ro/chain: Permission denied" in done.stderr
