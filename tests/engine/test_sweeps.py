import shutil
from pathlib import Path

import pytest

from hydrarig import open_run


def planned(lab, *arguments):
    return [point["overrides"][1:] for point in lab.sweep(*arguments, "dry_run=true")]


def test_hydras_sweep_grammar(lab):
    points = planned(
        lab, "size=range(1,3)", "scale=choice(0.5,2)", "codec=glob(b*,exclude=[bins,bspline])"
    )
    assert points == [
        [f"size={size}", f"scale={scale}", "codec=bpe"] for size in (1, 2) for scale in (0.5, 2)
    ]


def test_zipped_sweeps(lab):
    points = planned(lab, "size=1,2", "seed=0,1", "scale=3,4", "hydra.sweeper.zip=[size,scale]")
    assert [sorted(point) for point in points] == [
        [f"scale={size + 2}", f"seed={seed}", f"size={size}"] for size in (1, 2) for seed in (0, 1)
    ]
    message = lab.refusal("-m", "size=1,2", "scale=1,2,3", "hydra.sweeper.zip=[size,scale]")
    assert "size has 2, scale has 3" in message


def test_a_sweep_kept_in_a_file_can_be_narrowed(lab):
    sweep = 'hydra: {sweeper: {params: {size: "1,2", seed: "range(3)"}}}\ntarget:'
    lab.edit("conf/experiment/lab.yaml", "target: second", sweep + " second")
    assert len(lab.rig(*lab.arguments, "dry_run=true")) == 6
    assert len(lab.sweep("seed=7", "dry_run=true")) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-m", "seed=range(19)", "size=1,x"], 'size must be a whole number, got "x"'),
        (["codec=bpee"], "codec has no option bpee. Did you mean bpe?"),
        (["sise=1"], "sise is not a setting. Did you mean size?"),
        (["depth=1"], "To add it, write +depth=..."),
        (["data.group_by=task"], "a setting where data is one of: lerobot, npz, table."),
        (["+stages.first.params.depth=1"], "stages.first.params.depth is not a known setting"),
        (["~stages.first.params.size"], "stages.first.params.size is required"),
        (["size=???"], "size is required"),
        (["size=${nowhere}"], "size cannot be resolved"),
        (["target=third"], "target is third, not a stage"),
        (["+stages.first.needs=[second]"], "second -> first -> second"),
        (["stages.first.files.numbers=gone.txt"], "numbers must be an existing file or folder"),
        (["stages.first._target_=lab.first.walk"], "lab.first.walk, which does not exist"),
        (["workers=0"], "workers must be null or at least 1"),
        (["output=xml"], "output must be table or json"),
        (["-m", "store=a,b"], "store must be the same"),
        (["size=1,2"], "add -m"),
        (["lst"], "neither a verb nor an override"),
        (["size=[1"], "cannot read size=[1"),
        (["use.first=abc"], "use.first is abc, which matches no"),
        (["-m", "seed=range(1000000000000)"], "more than 100000 points"),
        (["-m", "seed=range(1000)", "size=range(1000)"], "more than 100000 points"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(lab, arguments, words):
    assert words in lab.refusal(*arguments)
    assert lab.executions() == []


def test_a_settings_class_has_its_say_before_anything_runs(lab):
    stage = """
    from dataclasses import dataclass
    @dataclass(frozen=True)
    class Scale:
        factor: float
        def __post_init__(self):
            if self.factor < 0:
                raise ValueError(f"factor must be at least 0, got {self.factor}")
    def run(ctx, scale: Scale, seed):
        return {"value": scale.factor}
    """
    lab.write("lab/second.py", stage)
    lab.edit("conf/experiment/lab.yaml", "scale: 1.0", "scale: {factor: 1}")
    assert "scale.factor must be at least 0, got -1.0" in lab.refusal("-m", "scale.factor=1,2,-1")
    assert lab.executions() == []


def test_a_missing_extra_names_the_install_command(lab):
    lab.edit("lab/second.py", "def run", "import h5py\ndef run")
    lab.write("hook/sitecustomize.py", "import sys\nsys.modules['h5py'] = None")
    lab.rig.env["PYTHONPATH"] = f"{lab.folder / 'hook'}:{Path(__file__).parents[2] / 'src'}"
    assert "-m pip install 'hydrarig[data]'" in lab.refusal()
    message = lab.rig.refusal("data=robomimic", "data.path=lab/second.py", "target=data")
    assert message.startswith("hydrarig: h5py is not installed")


@pytest.mark.parametrize("above", ["\ufeff", "# A title\n\n", "---\r\n"])
def test_the_package_line_need_not_come_first(lab, above):
    (clean,) = lab.sweep("dry_run=true")
    path = lab.folder / "conf/experiment/lab.yaml"
    path.write_text(above + path.read_text())
    assert lab.sweep("dry_run=true") == [clean]


def test_a_forgotten_package_line_does_not_run_the_default_experiment(lab):
    lab.edit("conf/experiment/lab.yaml", "# @package _global_", "")
    assert "start it with the line `# @package _global_`" in lab.refusal()


def test_a_forgotten_config_dir_is_pointed_out(lab):
    assert "add --config-dir" in lab.rig.refusal("+experiment=lab")
    assert "add --config-dir" not in lab.refusal("+experiment=lap")


def test_the_worked_example(rig):
    shutil.copytree(Path(__file__).parents[2] / "examples/probe", rig.folder, dirs_exist_ok=True)
    points = rig("--config-dir", "conf", "-m", "+experiment=probe", "lr=0.05,0.0001")
    tuned, timid = (point["metrics"]["probe/loss"] for point in points)
    assert tuned < 0.01 < timid
    run = open_run(points[0]["id"][:6], rig.store)
    assert run.metrics == points[0]["metrics"]
    assert run.config["lr"] == 0.05
    assert [line["step"] for line in run.history("probe")] == list(range(300))
    assert (run.path("probe") / "model.safetensors").exists()


def test_a_stage_with_nothing_to_do_fails_only_as_the_target(lab):
    lab.edit("lab/first.py", "    total =", "    ctx.note(nothing_to_do='no frames')\n    total =")
    assert lab.run()["status"] == "complete"
    assert "nothing to do: no frames" in lab.rig.stderr
    point = lab.run("target=first", status=1)
    assert point["stages"][0]["error"] == "no frames"
    assert open_run(point["id"], lab.store).status == "failed"
