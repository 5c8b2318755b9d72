import pytest
from client.carrier import Carrier


@pytest.fixture
def carrier(relay, home):
    return Carrier(relay, home)
