import pytest

from tests.support.replicas import Replicas


@pytest.fixture
def replicas(tmp_path, fleet, stack):  # in this order, so that the servers are up before anything opens
    return Replicas(tmp_path, fleet, stack)
