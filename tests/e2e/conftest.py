"""Fixtures of the black-box tests. A server lives as long as its test process."""

import pytest

from tests.e2e.harness import Operator


@pytest.fixture
def operator(account):
    """Runs the test twice: as an ordinary user and as root."""
    return Operator(account)


@pytest.fixture
def user_operator(user):
    return Operator(user)


@pytest.fixture
def root_operator(root):
    return Operator(root)
