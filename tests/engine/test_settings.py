"""Settings mean what they mean in Hydra, or are refused by name."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from hydrarig.cli import run
from hydrarig.engine.errors import UserError
from hydrarig.launch.compose import Composer, parse_flags
from hydrarig.launch.grid import plan_grid
from hydrarig.launch.overrides import alternatives, parse_overrides

OWN = ("--config-dir", "conf", "--config-name", "mine")
GLOBAL = "# @package _global_\n"
FILES = {
    "conf/mine.yaml": """
defaults: [_self_, {size: small}]
target: echo
data: digits
knobs: {a: 0, b: 0}
pace: SLOW
stages:
  echo: {_target_: settings_lab.echo, params: {knobs: "${knobs}", pace: "${pace}"}}
""",
    "conf/size/small.yaml": "# a comment\n" + GLOBAL + "width: 1\n",
    "conf/size/large.yaml": GLOBAL + "width: 9\nhydra: {job: {name: large}}\n",
    "settings_lab.py": """
from enum import Enum

class Pace(Enum):
    SLOW = 1
    FAST = 2

def echo(ctx, knobs: dict, pace: Pace | None):
    return {**knobs, "pace": pace.value}
""",
}
HOOKS = """
from hydra.experimental.callback import Callback

class Whole(Callback):
    def on_run_end(self, config, job_return, **rest):
        print("run", config.knobs.a, job_return.status.name, file=open("calls", "a"))

    def on_multirun_end(self, config, **rest):
        print("multirun", file=open("calls", "a"))

class Each(Callback):
    def on_job_start(self, config, **rest):
        print("job", config.knobs.a, file=open("calls", "a"))
"""
SCHEMA = """
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from hydra.core.config_store import ConfigStore
from settings_lab import Pace

@dataclass
class Knobs:
    a: int = 1
    b: float = "${knobs.a}"
    where: Path = Path("here")

@dataclass
class Root:
    defaults: list[Any] = field(default_factory=lambda: ["_self_", {"size": "small"}])
    knobs: Knobs = field(default_factory=Knobs)
    pace: Pace = Pace.SLOW
    width: int = 0
    target: str = "echo"
    stages: Any = field(default_factory=lambda: {"echo": {
        "_target_": "settings_lab.echo", "params": {"knobs": "${knobs}", "pace": "${pace}"}}})

ConfigStore.instance().store(name="config", node=Root)
"""


@pytest.fixture
def write(rig, monkeypatch):
    def write(name, text):
        (rig.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.folder / name).write_text(text)

    for name, text in FILES.items():
        write(name, text)
    monkeypatch.chdir(rig.folder)
    monkeypatch.syspath_prepend(rig.folder)
    return write


def planned(*arguments):
    """The config of each point, in this process."""
    return [point.config for point in plan_grid(*run.open_session(parse_flags(arguments)))]


def values(line):
    (override,) = parse_overrides([line])
    return [one.value() for one in alternatives(Composer(parse_flags([])), override, 100)]


@pytest.mark.parametrize(
    "sweep",
    ["range(3)", "range(5,0,-2)", "range(0,1,0.1)", "sort(3,1,2)", "float(range(2))", "[1],{a:b}"],
)
def test_sweeps_have_hydras_values(sweep):
    parser = OverridesParser.create()
    (jobs,) = BasicSweeper.split_arguments(parser.parse_overrides([f"x={sweep}"]), None)
    assert repr(values(f"x={sweep}")) == repr([parser.parse_overrides(j)[0].value() for j in jobs])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(0,0.9,0.3)", [0, 0.3, 0.6]),
        ("sort(range(1,9,3),reverse=true)", [7, 4, 1]),
        ("sort(sweep=range(7,0,-4))", [3, 7]),
        ("1,größe", [1, "größe"]),
        ("choice(2,été)", [2, "été"]),
        ("[1,[é,'a,b'],~/x]", [[1, ["é", "a,b"], "~/x"]]),
        ("{name:é,n:2,at:[ü]}", [{"name": "é", "n": 2, "at": ["ü"]}]),
    ],
)
def test_what_hydra_misreads_or_cannot_read(text, expected):
    assert values(f"x={text}") == expected


def test_mappings_merge_but_a_command_narrows_a_files_sweep(write):
    merged = planned(*OWN, "-m", "knobs={a:1},{a:2}", "knobs={b:5}")
    assert [config["knobs"] for config in merged] == [{"a": 1, "b": 5}, {"a": 2, "b": 5}]
    sweep = "both: '{a:1},{a:2}'\nhydra: {sweeper: {params: {knobs: '${both}'}}}"
    write("conf/experiment/x.yaml", GLOBAL + sweep)
    assert [config["knobs"]["a"] for config in planned(*OWN, "+experiment=x")] == [1, 2]
    for narrowing, knobs in (("knobs={b:3}", {"a": 0, "b": 3}), ("--run", {"a": 0, "b": 0})):
        assert [config["knobs"] for config in planned(*OWN, "+experiment=x", narrowing)] == [knobs]
    assert len(planned(*OWN, "hydra.mode=MULTIRUN", "knobs.a=1,2")) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("+hydra.job.env_set.A=1", "hydra.job.env_set"),
        ("hydra.job.env_copy=[NO_SUCH_NAME]", "NO_SUCH_NAME"),
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("hydra.run.dir=x", "hydra.run.dir.*store"),
        ("hydra.sweep.dir=x", "hydra.sweep.dir"),
        ("hydra.verbose=true", "hydra.verbose"),
        ("hydra/job_logging=stdout", "hydra.job_logging"),
        ("+hydra.sweeper.max_batch_size=2", "hydra.sweeper.max_batch_size"),
        ("+hydra.launcher.n_jobs=2", "hydra.launcher.n_jobs"),
        ("-m size=small,large", "hydra.job.name is set by size=large"),
        ("size=false", "quote"),
        ("--resolve", "--cfg"),
        ("--config-name nothing", "--config-name nothing"),
    ],
)
def test_what_would_be_ignored_is_refused(write, arguments, words):
    with pytest.raises(UserError, match=words):
        run.main([*OWN, *arguments.split(), "dry_run=true"])


def test_a_users_file_wins_over_a_built_in_one(write):
    write("conf/codec/bins.yaml", "scheme: bpe")
    write("more/schedule/fuse.yaml", "actions: [COMPLETE]")
    more = f"hydra.searchpath=[file://{Path.cwd()}/more]"
    (config,) = planned("--config-dir", "conf", more, "codec=bins", "schedule=fuse", "target=data")
    assert (config["codec"]["scheme"], config["schedule"]["actions"]) == ("bpe", ["COMPLETE"])
    write("conf/wider.yaml", "defaults: [config, _self_]\ntarget: data")
    assert planned("--config-dir", "conf", "--config-name", "wider", "env=dummy")[0]["env"]
    write("conf/experiment/blank.yaml", GLOBAL)
    with pytest.raises(UserError, match="experiment/blank sets nothing"):
        planned("--config-dir", "conf", "+experiment=blank")
    write("conf/config.yaml", FILES["conf/mine.yaml"].replace("small", "'???'"))
    for flag in ("--config-dir", "--config-path"):
        (config,) = planned(flag, "conf", "-m", "size=glob(s*)", "data=table", "+env=prod")
        assert (config["data"], config["env"], list(config["stages"])) == (
            "table",
            "prod",
            ["echo"],
        )


def test_cfg_prints_what_a_launch_composes(write, capsys):
    arguments = [*OWN, "data=é", "use.other=0123e4", "knobs={a:1}", "knobs={b:2}", "workers=3"]
    run.main([*arguments, "--cfg", "job"])
    printed = yaml.safe_load(capsys.readouterr().out)
    flags = parse_flags(arguments)
    assert printed == Composer(flags).compose(parse_overrides(flags.overrides)).tree
    assert (printed["width"], printed["use"]) == (1, {"other": "0123e4"})


def test_a_project_of_its_own_has_every_verb(write, rig):
    first, second = rig(*OWN, "-m", "pace=SLOW,FAST", "store=kept", "workers=1")
    assert second["metrics"]["echo/pace"] == 2
    assert "pace" in rig.raw("why", *OWN, "pace=null", "--store", "kept").stdout
    for verb in (
        ["ls"],
        ["diff", first["id"], second["id"]],
        ["reproduce", first["id"]],
        ["report"],
    ):
        assert (done := rig.raw(*verb, "--store", "kept")).returncode == 0, done.stderr
    shown = rig.raw(*OWN, "--help").stdout
    assert "size: large, small" in shown
    assert "set_bpe" not in shown


def test_a_dry_run_makes_the_checks_of_a_launch(write, rig):
    assert "pace is wrong: 'FAT' must be one of SLOW, FAST" in rig.refusal(
        *OWN, "-m", "pace=SLOW,FAT", "dry_run=true"
    )
    slurm = ("hydra/launcher=slurm", "+stages.echo.resources.memory=lots", "dry_run=true")
    assert "stages.echo.resources.memory" in rig.refusal(*OWN, *slurm)
    assert not rig.store.exists()


def test_callbacks_are_called_or_refused(write, rig):
    write("hooks.py", HOOKS)
    whole, each = (f"+hydra.callbacks.{n}._target_=hooks.{n}" for n in ("Whole", "Each"))
    assert "hydra.callbacks.Each has on_job_start" in rig.refusal(*OWN, each)
    rig(*OWN, whole, "knobs.a=7")
    rig(*OWN, whole, each, "-m", "knobs.a=1", "hydra/launcher=basic")
    assert (rig.folder / "calls").read_text() == "run 7 COMPLETED\njob 1\nmultirun\n"


def test_a_structured_config_is_checked_and_converted_as_in_hydra(write, rig):
    write("hydra_plugins/schema.py", SCHEMA)
    rig.env["COUNT"] = "3"
    lines = ["knobs.a='4'", "pace=FAST"]
    stock = f"""
import json, hydra, hydra_plugins.schema
with hydra.initialize_config_dir({str(rig.folder / "conf")!r}, version_base="1.3"):
    config = hydra.compose("config", {lines})
print(json.dumps([config.knobs.a, config.knobs.b, str(config.knobs.where), config.pace.value]))
"""
    write("conf/size/small.yaml", GLOBAL + "width: 1")
    expected = json.loads(subprocess.check_output([sys.executable, "-c", stock], cwd=rig.folder))
    (point,) = rig("--config-dir", "conf", *lines, "workers=1")
    got = [point["metrics"][f"echo/{name}"] for name in ("a", "b", "where", "pace")]
    assert repr(got) == repr(expected)
    (point,) = rig("--config-dir", "conf", "knobs.a=${oc.env:COUNT}")
    assert repr([point["metrics"]["echo/a"], point["metrics"]["echo/b"]]) == "[3, 3.0]"
    for wrong in ("knobs.a=banana", "knobs.a=${target}"):
        assert "knobs.a" in rig.refusal("--config-dir", "conf", wrong, "dry_run=true")


def test_a_needed_stage_can_have_another_name(lab):
    lab.edit("lab/second.py", '"first"', '"source"')
    point = lab.run("stages.second.needs=[{source:{stage:first}}]")
    assert point["metrics"]["second/value"] == 9
    lab.run("stages.second.needs=[{other:{stage:first}}]", status=1)  # not served the first result


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        ("[{source:first}]", "NAME: {stage: STAGE}"),
        ("[{source:{stage:frist}}]", "frist, not a stage"),
        ("[first,{first:{stage:second}}]", "both first and second"),
    ],
)
def test_mistakes_in_needs_are_named(lab, needs, words):
    assert words in lab.rig.refusal(*lab.arguments, f"stages.second.needs={needs}")
