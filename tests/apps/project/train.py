"""A Hydra app that knows nothing of hydrarig."""

import json
import logging
import os
import random
import sys
import time
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

os.environ.setdefault("APP_ROOT", str(Path(__file__).parent))


class Mode(Enum):
    FAST = 1
    SLOW = 2


@dataclass
class Options:
    mode: Mode = Mode.FAST
    place: Path = Path("somewhere")
    sizes: list[int] = field(default_factory=lambda: [1, 2])
    either: int | str = 3
    width: int | None = None

    def total(self):
        return sum(self.sizes)


class Witness(Callback):
    def on_job_end(self, config, job_return, **kwargs):
        folder = hydra.utils.to_absolute_path(config.hydra.sweep.dir)
        Path(folder, config.hydra.sweep.subdir, "ended").write_text("yes")


def unused():
    return "never called"


@hydra.main(version_base="1.3", config_path="./conf", config_name="config.yaml")
def main(cfg):
    out = Path(HydraConfig.get().runtime.output_dir)
    with Path(hydra.utils.get_original_cwd(), "calls").open("a") as calls:
        print(cfg.lr, file=calls)
    logging.getLogger("app").info("training with %s", cfg.token)
    if cfg.act == "raise" and cfg.lr == 1:
        raise RuntimeError("it diverged")
    if cfg.act == "draw":
        return random.random()
    if cfg.act == "steps":
        first = len(list(out.glob("step-*")))
        for step in range(first, 4):
            (out / f"step-{step}").touch()
            while step == 2 and Path("hold").exists():
                time.sleep(0.05)
        return {"first": first}
    if cfg.act == "names":
        (out / "log").mkdir()
        (out / "log/mine").write_text("kept")
        (out / "latest").symlink_to(out / "seen.json")
    options = OmegaConf.to_object(cfg.options)
    try:
        cfg.options.width = "wide"
    except ValueError:
        cfg.lr += 100
    seen = {
        "options": repr(options),
        "total": options.total(),
        "follows": cfg.doubled,
        "out": Path(cfg.out) == out,
        "cwd": Path.cwd() == out,
        "name": HydraConfig.get().job.name,
        "set": os.environ.get("APP_SET"),
        "token": len(cfg.token),
        "root": Path(cfg.root, "train.py").is_file(),
        "robots": sorted({"mujoco", "torch", "gymnasium"} & sys.modules.keys()),
    }
    (out / "seen.json").write_text(json.dumps(seen))
    return hydra.utils.instantiate(cfg.model).score(cfg.lr - 100)


if __name__ == "__main__":
    ConfigStore.instance().store("plain", Options, group="options")
    OmegaConf.register_new_resolver("double", lambda value: 2 * value)
    main()
    print("the sweep is over", file=sys.stderr)
