"""The built-in graph as a whole."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.soak import soak_graph
from hydrarig.launch.compose import Composer, parse_flags
from hydrarig.launch.repository import CONF

COMPOSER = Composer(parse_flags([]))
SMOKE = "+experiment=smoke"
CODEC = ["codec_fit", "codec", "codec_model"]
CARRIER = ["carrier_pretrain", "carrier_train", "carrier", "carrier_model"]


def states(point):
    return {stage["name"]: stage["state"] for stage in point["stages"]}


@pytest.fixture(scope="module")
def smoke(smoke_rig):
    (point,) = smoke_rig(SMOKE)
    return point


def test_smoke_runs_every_stage_once(smoke_rig, smoke):
    names = ["data", *CODEC, *CARRIER, "policy", "evaluate"]
    assert (smoke["status"], list(states(smoke))) == ("complete", names)
    assert {"evaluate/success", "codec/tokens_per_action", "carrier/depth_abs_rel"} <= smoke[
        "metrics"
    ].keys()
    assert Image.open(Path(smoke["stages"][-1]["path"]) / "rollout.gif").format == "GIF"
    (again,) = smoke_rig(SMOKE)
    assert states(again) == dict.fromkeys(names, "cached")
    assert again["metrics"] == smoke["metrics"]
    assert smoke_rig.raw("verify").returncode == 0
    assert smoke_rig.raw("verify", smoke["stages"][0]["path"]).returncode == 0


@pytest.mark.parametrize(
    ("override", "shared"),
    [
        ("carrier=none", {"data", *CODEC}),
        ("schedule=off", {"data", *CODEC, "carrier_pretrain"}),
        ("seed=1", {"data", *CODEC}),
        ("codec=bins", {"data", *CARRIER}),
        ("carrier.cache_megabytes=1", {"data", *CODEC, *CARRIER, "policy", "evaluate"}),
        ("codec.plots=false", {"data", "codec_fit", *CARRIER}),
        ("carrier.score_scenes=1", {"data", *CODEC, "carrier_pretrain", "carrier_train"}),
        ("schedule.deploy=fuse", {"data", *CODEC, "carrier_pretrain", "carrier_train"}),
        ("carrier.steps=5", {"data", *CODEC, "carrier_pretrain"}),
    ],
)
def test_ablations_share_what_they_have_in_common(smoke_rig, smoke, override, shared):
    (point,) = smoke_rig(SMOKE, override, "dry_run=true")
    assert {name for name, state in states(point).items() if state == "cached"} == shared


@pytest.mark.parametrize(
    ("override", "scoring"),
    [("codec.plots=false", "codec"), ("carrier.score_split=test", "carrier")],
)
def test_scores_and_plots_retrain_nothing(smoke_rig, smoke, override, scoring):
    (point,) = smoke_rig(SMOKE, override)
    ran = [name for name, state in states(point).items() if state != "cached"]
    assert ran == [scoring, f"{scoring}_model"]
    assert point["metrics"]["evaluate/success"] == smoke["metrics"]["evaluate/success"]


@pytest.mark.parametrize(
    ("file", "line", "changed"),
    [
        ("policy/planner/model.py", "TokenPolicy.loss_name = 'edited'", ["policy", "evaluate"]),
        ("agents/replay.py", "print('edited')", []),
    ],
)
def test_an_edit_changes_only_the_keys_of_what_reaches_it(rig, smoke, file, line, changed):
    shutil.copytree(CONF, rig.folder / "conf")
    shutil.copytree(
        CONF.parent / "src", rig.folder / "src", ignore=shutil.ignore_patterns("__pycache__")
    )
    with (rig.folder / "src/hydrarig" / file).open("a") as module:
        module.write(f"{line}\n")
    rig.env["PYTHONPATH"] = str(rig.folder / "src")
    (point,) = rig(SMOKE, "dry_run=true")
    pairs = zip(point["stages"], smoke["stages"])
    assert [new["name"] for new, old in pairs if new["key"] != old["key"]] == changed


@pytest.mark.parametrize(
    "group", ["env", "data", "carrier", "schedule", "codec", "policy", "experiment"]
)
def test_every_option_of_every_group_composes_and_plans(rig, group):
    (rig.folder / "input").mkdir()
    # What only the user can say: where their data is, or which environment is theirs.
    demands = {option: ["data.path=input"] for option in COMPOSER.options("data")}
    demands |= {"record": [], "gym": ["env.task=Pendulum-v1"]}
    if group == "experiment":
        demands |= dict.fromkeys(["pusht", "pusht_pixels"], demands["npz"])
    batches = {}
    for option in COMPOSER.options(group):
        if not option.startswith("profile/"):
            batches.setdefault(tuple(demands.get(option, [])), []).append(option)
    for extra, options in batches.items():
        key = "+experiment" if group == "experiment" else group
        points = rig("-m", f"{key}={','.join(options)}", *extra, "dry_run=true")
        assert len(points) >= len(options)
        assert {point["status"] for point in points} == {"planned"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["carrier=nerf"], ["carrier", "voxel", "none"]),
        (["policy.steps=many"], ["policy.steps", "whole number"]),
        (["policy.steps=-1"], ["policy.steps", "at least"]),
        (["data.episodes=0"], ["data.episodes", "between 3 and"]),
        (["codec.relative_tolerance=-1"], ["codec.relative_tolerance"]),
        (["data=lerobot"], ["data.path is required"]),
        (["data=lerobot", "data.path=~/no such folder"], ["data.path", "existing file or folder"]),
    ],
)
def test_mistakes_name_the_key(rig, arguments, words):
    message = rig.refusal(*arguments)
    assert all(word in message for word in words), message


def test_random_kills_of_the_graph(tmp_path, smoke):
    report = soak_graph(tmp_path, kills=4, seed=0)
    assert report.kills >= 4
    assert report.mismatches == []


def test_the_wheel_holds_the_configs_and_gives_the_same_keys(rig, smoke):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", rig.folder]
    subprocess.run(build, cwd=CONF.parent, check=True, capture_output=True)
    with zipfile.ZipFile(next(rig.folder.glob("*.whl"))) as wheel:
        wheel.extractall(rig.folder / "site")
    assert (rig.folder / "site/hydrarig/conf/config.yaml").exists()
    rig.env["PYTHONPATH"] = str(rig.folder / "site")
    assert json.loads(rig.raw(SMOKE, "dry_run=true", "output=json").stdout)["id"] == smoke["id"]
