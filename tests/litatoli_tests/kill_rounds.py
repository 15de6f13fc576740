"""Kills appending processes at random moments, and checks that no acknowledged entry is lost and nothing forks.

python -m tests.litatoli_tests.kill_rounds [ROUNDS]
"""

import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import litatoli
from tests.litatoli_tests.helpers import Person

ROUNDS_PER_CHAIN = 10
WRITERS = 2
THREADS = 2
APPENDS = 200


def write(path, keys, acknowledgements, seed):
    """Tell the parent of each entry once its append has returned. Long entries let a kill land inside a write."""

    def append(chain, chance):
        for _ in range(APPENDS):
            entry = chain.append("round", {"filler": "x" * chance.choice([0, 100, 10_000, 1_000_000])})
            os.write(acknowledgements, f"{entry.seq} {entry.hash}\n".encode())

    chain = litatoli.Chain(path, keys)
    for number in range(THREADS):
        threading.Thread(target=append, args=[chain, random.Random(seed + number)]).start()


def kill_writers(path, keys, chance):
    """The seq and hash of each entry that was acknowledged."""
    ours, theirs = os.pipe()
    context = multiprocessing.get_context("fork")
    writers = [context.Process(target=write, args=[path, keys, theirs, chance.random()]) for _ in range(WRITERS)]
    for writer in writers:
        writer.start()
    os.close(theirs)
    with open(ours) as acknowledgements:
        # Half of the rounds wait for an acknowledgement, so that a slow machine tests as much as a quick one.
        first = [acknowledgements.readline()] if chance.random() < 0.5 else []
        for writer in writers:
            time.sleep(chance.uniform(0, 0.015))
            writer.kill()
            writer.join()
        return {(int(seq), digest) for seq, digest in map(str.split, [*first, *acknowledgements])}


def main(rounds):
    chance = random.Random(0)
    acknowledged = torn = 0
    for done in range(0, rounds, ROUNDS_PER_CHAIN):
        with tempfile.TemporaryDirectory() as folder:
            owner, path = Person(Path(folder)), Path(folder, "chain.jsonl")
            promised = set()
            for _ in range(min(ROUNDS_PER_CHAIN, rounds - done)):
                promised |= kill_writers(path, owner.keys, chance)
            owner.append(path, 1)
            litatoli.verify_chain(path, expected_pubkey=owner.pubkey, keys=owner.keys)
            held = {(entry.seq, entry.hash): entry.event_type for entry in litatoli.query(path)}
            assert promised and promised <= held.keys(), f"lost: {promised - held.keys()}"
            acknowledged += len(promised)
            torn += list(held.values()).count("litatoli.chain.torn_tail")
    print(f"{rounds} rounds: {acknowledged} entries acknowledged, none lost, no fork; {torn} torn tails set aside")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
