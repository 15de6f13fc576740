import pytest

from litatoli import _lines
from tests.litatoli_tests.helpers import Person


@pytest.fixture
def owner(tmp_path):
    return Person(tmp_path / "owner")


@pytest.fixture
def stranger(tmp_path):
    return Person(tmp_path / "stranger")


@pytest.fixture
def chain(owner):
    """The path of five entries of `owner`'s."""
    path = owner.folder / "chain.jsonl"
    owner.append(path, 5)
    return path


@pytest.fixture
def small_blocks(monkeypatch):
    """Three entries to a block, so that a short chain is read as a long one is."""
    monkeypatch.setattr(_lines, "BLOCK_BYTES", 1700)
