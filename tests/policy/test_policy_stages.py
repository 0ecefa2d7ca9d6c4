import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from hydrarig import Context
from hydrarig.carrier.voxel import VoxelCarrier
from hydrarig.codec import load_codec
from hydrarig.engine.errors import Stopped
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import EpisodePack
from hydrarig.policy import bundle
from hydrarig.policy.autoregressive import Autoregressive
from hydrarig.policy.flow import Flow
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.tokens import TokenPolicy
from hydrarig.stages import evaluate, policy

SMOKE = (
    "+experiment=smoke",
    "carrier.model.voxels=512",
    "carrier.model.samples=16",
    "codec.plots=false",
)
CARRIER = partial(VoxelCarrier, voxels=512, samples=16)

REPLAY = """
import sys
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.policy import bundle

robot, env, total = bundle.load(sys.argv[1]), Reach(), 0
state = env.reset(int(sys.argv[2]))
robot.reset(env.previous_action(), env.survey(SurveyLayout(), 24))
while not env.done:
    state, reward, *_ = env.step(robot.act(state))
    total += reward
assert not {"hydra", "omegaconf", "hydrarig.engine.store.results"} & sys.modules.keys()
print(total)
"""


@pytest.fixture(scope="module")
def run(module_rig):
    (point,) = module_rig(*SMOKE)
    return point | {"paths": {s["name"]: module_rig.folder / s["path"] for s in point["stages"]}}


@pytest.fixture(scope="module")
def exported(module_rig, run):
    out = module_rig.folder / "robot"
    done = module_rig.raw("export", run["id"], "--format", "policy", "--out", out)
    assert done.returncode == 0, done.stderr
    return out


def episodes(run):
    return json.loads((run["paths"]["evaluate"] / "results.json").read_text())["episodes"]


WRAPPER = """
from hydrarig.codec import fit_codec, load_codec

class Announced:
    def __init__(self, codec):
        self.codec = codec

    def __getattr__(self, name):
        print("asked for", name)
        return getattr(self.codec, name)

def fit(episodes, **options):
    return Announced(fit_codec(episodes, **options))

def load(folder):
    return Announced(load_codec(folder))
"""


def test_a_users_own_codec_serves_every_stage(module_rig, run):
    (module_rig.folder / "mine.py").write_text(WRAPPER)
    (point,) = module_rig(*SMOKE, "codec.fit._target_=mine.fit", "codec.load._target_=mine.load")
    assert point["metrics"] == run["metrics"]
    logs = {s["name"]: (module_rig.folder / s["path"] / "log").read_text() for s in point["stages"]}
    for stage, member in (("codec", "score"), ("policy", "encode"), ("evaluate", "decode")):
        assert f"asked for {member}" in logs[stage]


def test_evaluation_is_on_unseen_seeds_and_leaves_results_and_a_film(run):
    pack = EpisodePack(run["paths"]["data"] / "pack", purpose="evaluation")
    seen = {
        e.info["seed"] for split in ("train", "validation", "test") for e in pack.episodes(split)
    }
    assert len({result["seed"] for result in episodes(run)} - seen) == 4
    returns = [result["return"] for result in episodes(run)]
    assert run["metrics"]["evaluate/return"] == pytest.approx(np.mean(returns))
    with Image.open(run["paths"]["evaluate"] / "rollout.gif") as film:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(film)) == 3200


def test_an_export_replays_an_episode_without_hydra(run, exported):
    result = episodes(run)[2]
    command = [sys.executable, "-c", REPLAY, exported, str(result["seed"])]
    assert float(subprocess.check_output(command)) == pytest.approx(result["return"])


def test_an_export_cannot_name_code_to_run(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "robot")
    manifest = json.loads((folder / "bundle.json").read_text())
    for name in ("my_lab.Policy", "hydrarig.policy.bundle.shutil.which"):
        (folder / "bundle.json").write_text(json.dumps(manifest | {"model": {"_target_": name}}))
        with pytest.raises(ValueError, match="pass it as model="):
            bundle.load(folder)
    assert bundle.load(folder, model=TokenPolicy).execute == 4


@pytest.mark.parametrize(
    "name", ["bundle.json", "policy/policy.json", "policy/weights.safetensors"]
)
def test_a_damaged_export_is_named(exported, tmp_path, name):
    folder = shutil.copytree(exported, tmp_path / "robot")
    (folder / name).write_bytes((folder / name).read_bytes()[:40])
    with pytest.raises(ValueError, match=Path(name).parts[0]):
        bundle.load(folder)


def execute(stage, folder, inputs, stop_every=None, model=TokenPolicy):
    """A stage's metrics and files, after stopping it every so many steps until it ends."""
    (folder / "checkpoints").mkdir(parents=True)
    for attempt in range(100):
        (out := folder / str(attempt)).mkdir()
        ctx = Context(out, inputs, checkpoints=folder / "checkpoints", checkpoint_seconds=1e9)

        def steps(total, ctx=ctx, loop=ctx.steps, **objects):
            for count, step in enumerate(loop(total, **objects), 1):
                if count == stop_every and step < total - 1:
                    ctx.request_stop()
                yield step

        ctx.steps = steps
        torch.manual_seed(0)
        try:
            metrics = stage(ctx, model=model, load_codec=load_codec, carrier=CARRIER)
            break
        except Stopped:
            continue
        finally:
            ctx.close()
    assert attempt > 0 or not stop_every
    files = (path for path in out.rglob("*.*") if path.name != "elapsed.txt")
    return metrics, {path.relative_to(out): path.read_bytes() for path in files}


def evaluation(env):
    settings = evaluate.EvaluateSettings(episodes=5, seed=0, batch_size=2, films=2, chunks=64)
    return partial(
        evaluate.run,
        settings=settings,
        replanning=evaluate.Replanning(execute=4),
        env=env,
        survey=SurveyLayout(),
    )


@pytest.mark.parametrize(
    ("stage", "stop_every"),
    [
        (
            partial(
                policy.run, settings=PolicySettings(steps=24, width=16, goal=(0, 1, 2)), seed=0
            ),
            4,
        ),
        (partial(policy.run, settings=PolicySettings(steps=12, width=16), seed=0), 2),
        (evaluation(Reach), 1),
    ],
    ids=["goal", "landmarks", "evaluate"],
)
def test_a_stopped_stage_continues_to_the_same_bytes(run, tmp_path, stage, stop_every):
    whole = execute(stage, tmp_path / "whole", run["paths"])
    assert execute(stage, tmp_path / "broken", run["paths"], stop_every) == whole


@pytest.mark.parametrize("model", [Flow, Autoregressive])
def test_a_policy_that_samples_continues_to_the_same_bytes(run, tmp_path, capfd, model):
    settings = PolicySettings(steps=9, width=16, batch_size=16, jitter=0.1, bfloat16=None)
    stage = partial(policy.run, settings=settings, seed=0)
    whole = execute(stage, tmp_path / "whole", run["paths"], None, model)
    assert execute(stage, tmp_path / "broken", run["paths"], 4, model) == whole
    assert "resumed at step 4" in capfd.readouterr().err


def test_without_a_simulator_the_held_out_chunks_are_scored(run, tmp_path):
    metrics, _ = execute(evaluation(None), tmp_path, run["paths"])
    pack = EpisodePack(run["paths"]["data"] / "pack", purpose="evaluation")
    held_out = [*pack.episodes("validation"), *pack.episodes("test")]
    paths = np.array([[e.info["previous"], *e.actions] for e in held_out])
    moves = paths[:, 1:] - paths[:, :-1:8].repeat(8, axis=1)
    assert metrics["hold_error"] == pytest.approx(
        (abs(moves) / paths[:, 1:].std((0, 1))).mean(), rel=1e-4
    )
    assert metrics["chunks"] == 4 * len(held_out)
    assert metrics["nll_per_action"] > 0
