"""The configs that come with hydrarig. Every Hydra app imports this, so it has to stay light."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


@cache
def shipped(name: str) -> dict[str, Any]:
    """Shared, so never change it."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load((CONF / f"{name}.yaml").read_bytes(), loader)


def launch_keys() -> dict[str, Any]:
    """With their defaults. In the config, they run from `store` to `rig`."""
    names = list(config := shipped("config"))
    return {name: config[name] for name in names[names.index("store") : names.index("rig") + 1]}
