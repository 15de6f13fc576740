"""Fixtures of the black-box tests. A real server lives as long as its test process."""

import pytest

from tests.e2e.harness import Operator
from tests.e2e.servers.recorder import Recorder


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


@pytest.fixture(scope="session")
def standing_site(session_lab):
    from tests.e2e.servers.site import Site  # aiohttp is slow to import, and many tests do without it.

    return Site(session_lab)


@pytest.fixture
def site(standing_site):
    standing_site.take_requests()
    return standing_site


@pytest.fixture
def recorder(lab):
    """At https://recorder.example.com."""
    return Recorder(lab, "recorder.example.com", "203.0.113.90", 443, lab.certificate("recorder.example.com"))
