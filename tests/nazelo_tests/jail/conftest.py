import pytest

from tests.e2e.harness import Operator
from tests.nazelo_tests.jail.sandbox import Sandbox
from tests.needs import need_program


@pytest.fixture(autouse=True)
def _bubblewrap():
    need_program("bwrap")


@pytest.fixture
def sandbox(account):
    """Runs the test twice: as an ordinary user and as root."""
    return Sandbox(account)


@pytest.fixture
def user_sandbox(user):
    """For what does not depend on who runs it."""
    return Sandbox(user)


@pytest.fixture
def operator(account):
    return Operator(account)
