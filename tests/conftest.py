import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public recordings, which are not part of this repository."""
    folder = os.environ.get("HYDRARIG_TEST_DATA")
    if not folder:
        pytest.skip("set HYDRARIG_TEST_DATA to test on real recordings")
    return Path(folder).resolve()
