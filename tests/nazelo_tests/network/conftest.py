import pytest

from tests.nazelo_tests.network.namespace import Namespace


@pytest.fixture
def inside(lab):
    with Namespace() as namespace:
        yield namespace
