"""Pictures that a stage logs. Each becomes a file, and the log holds its name."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.engine.store.contents import PICTURES

_LEAST_SIDE = 8


def is_picture(value: Any) -> bool:
    """A Pillow image, a matplotlib figure, or bytes of shape [height, width, 3 or 4]."""
    if hasattr(value, "savefig") or hasattr(value, "getbands"):
        return True
    shape: Any = getattr(value, "shape", ())
    is_colour = len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_SIDE
    return is_colour and str(value.dtype).endswith("uint8")


def save_picture(value: Any, out: Path, name: str, step: int | None) -> str:
    from PIL import Image

    (out / PICTURES).mkdir(exist_ok=True)
    stem = f"{PICTURES}/{re.sub(r'[^A-Za-z0-9_]+', '_', name)}"
    number = step or 0
    while (out / (file := f"{stem}-{number:08}.png")).exists():
        number += 1
    if hasattr(value, "savefig"):
        value.savefig(out / file, metadata={"Software": None})
    elif hasattr(value, "getbands"):
        value.save(out / file)
    else:
        Image.fromarray(np.asarray(value.cpu() if hasattr(value, "cpu") else value)).save(
            out / file
        )
    return file
