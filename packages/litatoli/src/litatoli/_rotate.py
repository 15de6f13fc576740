"""Replacing the Ed25519 key, in steps that can be interrupted and run again.

The new key is on disk before any chain names it, and the old one is kept for the chains that were left out.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from litatoli._chain import Chain
from litatoli._errors import VerificationError
from litatoli._files import Folder, explained, read_small
from litatoli._keys import Keys, key_paths, load_keys, new_signer_pem
from litatoli._verify import verify_chain


class Rotation(NamedTuple):
    public_key: str
    retired_file: Path | None
    """Where the old key is now, or None if chains only caught up with an earlier rotation."""


def rotate_key(chains: Sequence[Path]) -> Rotation:
    """Hand `chains` over to a new local key; or, if a retired key still signs one of them, to the present key."""
    key_file = key_paths()[1]
    next_file = key_file.with_name(f"{key_file.name}.next")
    load_keys()  # Before anything is created beside them.
    with explained("replace", key_file), Folder(key_file.parent) as folder, folder.lock(f".{key_file.name}.lock"):
        present = load_keys()
        staged = load_keys(next_file) if os.path.lexists(next_file) else None
        holders = {chain.resolve(): (chain, _holder(chain, present, staged)) for chain in chains}
        # A staged key that is already the present one is what an interruption before the last step leaves.
        left_behind = any(keys is not present for _, keys in holders.values())
        if staged.public_key == present.public_key if staged else left_behind:
            _hand_over(holders.values(), present)
            folder.remove(next_file.name)
            return Rotation(present.public_key, None)

        if not staged:
            folder.put(next_file.name, new_signer_pem(), replace=False)
            staged = load_keys(next_file)
        retired_file = _retired_file(present.public_key)
        folder.put(retired_file.name, read_small(key_file), replace=True)
        _hand_over(holders.values(), staged)
        folder.put(key_file.name, read_small(next_file), replace=True)
        folder.remove(next_file.name)
        return Rotation(staged.public_key, retired_file)


def _holder(chain: Path, present: Keys, staged: Keys | None) -> Keys:
    """The keys that may append to a chain, which must verify before a new key vouches for it."""
    pubkey = verify_chain(chain, keys=present, fast=True, allow_torn=True).last.pubkey
    for keys in present, staged:
        if keys and keys.public_key == pubkey:
            return keys
    if os.path.lexists(_retired_file(pubkey)):
        return load_keys(_retired_file(pubkey))
    raise VerificationError(f"unknown key: {pubkey} signs {chain}, and is no local key", cause="unknown_key")


def _hand_over(holders: Iterable[tuple[Path, Keys]], new: Keys) -> None:
    for path, old in holders:
        if old.public_key != new.public_key:
            with Chain(path, old) as chain:
                chain._hand_over(new)


def _retired_file(pubkey: str) -> Path:
    key_file = key_paths()[1]
    return key_file.with_name(f"{key_file.name}.retired-{pubkey[:16]}")
