import pytest

from mmrs.quick.features import FrozenNetwork


@pytest.fixture(scope="session")
def network():
    return FrozenNetwork.open()
