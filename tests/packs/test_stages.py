import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hydrarig import Context
from hydrarig.packs import writer
from hydrarig.packs.episodes import EpisodePack
from hydrarig.packs.importers.base import Import
from hydrarig.packs.importers.npz import Npz
from hydrarig.stages import import_data


@pytest.fixture
def arrays(tmp_path):
    actions = np.random.default_rng(0).random((60, 2))
    np.savez(tmp_path / "a.npz", actions=actions, episode_ends=np.arange(5, 61, 5), fps=5)
    return tmp_path / "a.npz"


def test_import_then_adopt_with_a_pinned_digest(rig, arrays):
    [point] = rig("target=data", "data=npz", f"data.path={arrays}")
    assert (point["metrics"]["data/episodes"], point["metrics"]["data/steps"]) == (12, 60)
    stage = Path(point["stages"][0]["path"])
    assert len(Image.open(stage / "preview.png").getcolors(1 << 16)) > 2
    moved = shutil.copy(arrays, rig.folder / "moved.npz")
    [again] = rig("target=data", "data=npz", f"data.path={moved}")
    assert again["stages"][0]["state"] == "cached"

    adopt, digest = (
        ("target=data", "data=pack", f"data.path={stage}"),
        EpisodePack(stage / "pack").digest,
    )
    [adopted] = rig(*adopt, f"data.digest='{digest}'")
    assert adopted["metrics"] == point["metrics"]
    assert "not the pinned" in rig.refusal(*adopt, f"data.digest={'a' * 64}")


def test_an_interrupted_import_continues_to_the_same_pack(tmp_path, arrays, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_EPISODES", 3)
    (tmp_path / "checkpoints").mkdir()

    def run(name, **options):
        (tmp_path / name).mkdir()
        ctx = Context(tmp_path / name, {"source": arrays}, checkpoint_seconds=0, **options)
        try:
            import_data.run(ctx, Npz())
        finally:
            ctx.close()
        return EpisodePack(ctx.out / "pack").digest, ctx.resumed_at

    step = Import.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Import, "step", lambda job, n: step(job, n) if n < 8 else 1 / 0)
        run("broken", checkpoints=tmp_path / "checkpoints")
    digest, resumed_at = run("resumed", checkpoints=tmp_path / "checkpoints")
    assert resumed_at[0] > 3
    assert digest == run("straight")[0]
