"""Other trainers, killed and stopped inside a stage, against the same stage left alone."""

import shutil
import signal
from pathlib import Path

import pytest

FATES = {5: signal.SIGKILL, 9: signal.SIGTERM, 13: signal.SIGKILL, 18: signal.SIGKILL}


@pytest.mark.parametrize("name", ["lightning", "transformers", "accelerate"])
def test_a_trainer_ends_with_the_same_weights_best_checkpoint_and_log(rig, name):
    shutil.copytree(Path(__file__).with_name("project"), rig.folder, dirs_exist_ok=True)
    command = ("--config-dir", "conf", "+experiment=fit", f"target={name}")
    (calm,) = rig(*command, "store=calm")
    for step, number in FATES.items():
        (rig.folder / f"fate-{step}-{number:d}").touch()
        if step == 13:
            (rig.folder / f"fate-9-{signal.SIGKILL:d}").touch()  # fatal, if it were to go back
        # Only the signal can have made the checkpoint that follows it.
        seconds = 1000 if number == signal.SIGTERM else 0
        rig(*command, f"checkpoint_seconds={seconds}", status=1)
        assert not list(rig.folder.glob(f"fate-{step}-*"))
    (point,) = rig(*command)
    assert point["metrics"] == calm["metrics"]
    logs = [(Path(p["stages"][0]["path"]) / "metrics.jsonl").read_text() for p in (point, calm)]
    assert logs[0] == logs[1]
    assert '"loss"' in logs[0]
    assert rig(*command)[0]["stages"][0]["state"] == "cached"
