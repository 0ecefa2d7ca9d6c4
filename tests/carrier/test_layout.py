import pytest

from hydrarig import carrier
from hydrarig.engine.keys.code import CodeIndex


@pytest.mark.parametrize(("used", "unused"), [("voxel", "fastweight"), ("fastweight", "voxel")])
def test_a_key_covers_only_the_model_in_use(used, unused):
    stages = [f"hydrarig.stages.{name}" for name in ("carrier", "policy", "evaluate")]
    modules = CodeIndex().closure([*stages, f"hydrarig.carrier.{used}"]).modules
    assert f"hydrarig.carrier.{used}.model" in modules
    assert not [name for name in modules if name.startswith(f"hydrarig.carrier.{unused}")]


def test_every_export_resolves():
    assert [getattr(carrier, name).__name__ for name in carrier.__all__] == carrier.__all__
