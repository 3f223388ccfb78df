import pytest

from tests.support.services import Site


@pytest.fixture
def site(redis):
    return Site(redis)
