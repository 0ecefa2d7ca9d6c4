import pytest

from tests.program.handmade import Handmade


@pytest.fixture
def pack(tmp_path):
    return Handmade(tmp_path / "pack")
