import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

import mmrs  # noqa: F401  (patches upstream before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real imagery, which may not be redistributed. MMRS_TEST_DATA names its folder."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MMRS_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs real imagery: set MMRS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated dataset. Ten training images leave a short last batch."""
    from mmrs.datasets.generated import generate_scenes

    return generate_scenes(tmp_path_factory.mktemp("data") / "scenes", 10, 3, 7, size=96)
