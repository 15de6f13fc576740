import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from litatoli import query, verify_chain
from tests.litatoli_tests.helpers import LITATOLI, line_after, read_lines, verified
from tests.needs import ROOT, need, need_program

CROWD = """
import os, sys, litatoli
from concurrent.futures import ThreadPoolExecutor

keys = litatoli.load_keys()
inherited = litatoli.Chain("crowd", keys)
for number in range(32):
    if os.fork() == 0:
        chain = inherited if number % 2 else litatoli.Chain("crowd", keys)
        with ThreadPoolExecutor(4) as pool:
            for entry in pool.map(lambda n: chain.append("crowd", {"n": n}, run_id=str(number)), range(20)):
                os.write(1, entry.hash.encode() + b"\\n")
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(32)]))
"""

FULL_DISK = """
set -eu
mkdir disk
mount -t tmpfs -o size=64k tmpfs disk
append() { "$0" append --log-file disk/chain --event-type "$1" --payload "{\\"x\\":\\"$(printf %09000d 0)\\"}"; }
append before
printf %s "$1" >> disk/chain
cp disk/chain before
head -c 4096 /dev/zero > disk/spare
cat /dev/zero > disk/filler 2> /dev/null || rm disk/spare
append lost 2> error || echo $? > status
cp disk/chain after
rm disk/filler
append recovered
cp disk/chain recovered
"""


def test_32_processes_with_threads_make_one_chain(owner):
    """Half of them open the file, and half inherit an open chain across a fork."""
    acknowledged = subprocess.check_output([sys.executable, "-c", CROWD], cwd=owner.folder, env=owner.environment)
    path = owner.folder / "crowd"
    assert verified(path, expected_pubkey=owner.pubkey).last.seq == 32 * 20
    assert sorted(acknowledged.decode().split()) == sorted(entry.hash for entry in query(path))


def test_kill_9_loses_no_acknowledged_entry():
    command = [sys.executable, "-m", "tests.litatoli_tests.kill_rounds", "10"]
    assert "none lost, no fork" in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.parametrize("torn", ["", '{"v":1,"seq":2,'])
def test_a_full_disk_fails_the_append_and_leaves_the_chain_as_it_was(owner, torn):
    private = [need_program("unshare"), "--map-root-user", "--mount"]
    need(subprocess.run([*private, "true"]).returncode == 0, "this test needs a mount namespace")
    subprocess.run(
        [*private, "sh", "-c", FULL_DISK, LITATOLI, torn], cwd=owner.folder, env=owner.environment, check=True
    )

    assert (owner.folder / "status").read_text() == "2\n"
    assert "No space left on device" in (owner.folder / "error").read_text()
    assert (owner.folder / "after").read_bytes() == (owner.folder / "before").read_bytes()
    types = [entry.event_type for entry in query(owner.folder / "recovered", expected_pubkey=owner.pubkey)]
    assert types == ["before", *["litatoli.chain.torn_tail"] * bool(torn), "recovered"]


def test_verifying_while_another_appends_judges_a_fixed_prefix(owner, chain, small_blocks):
    owner.append(chain, 20)
    assert verify_chain(chain, fast=True, progress=lambda *_: owner.append(chain, 1)).last.seq == 25
    assert verified(chain).last.seq > 25


def test_a_write_under_way_is_not_called_torn(owner, chain):
    line = line_after(read_lines(chain)[-1], owner.keys) + b"\n"
    with ThreadPoolExecutor(1) as pool:
        with chain.open("ab", buffering=0) as writer:
            fcntl.flock(writer, fcntl.LOCK_EX)
            writer.write(line[:100])
            report = pool.submit(verify_chain, chain)
            with pytest.raises(TimeoutError):
                report.result(0.1)
            writer.write(line[100:])
        assert report.result().last.seq == 6
