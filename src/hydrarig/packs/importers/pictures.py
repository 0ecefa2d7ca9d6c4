"""Settings and resizing for importers that can bring cameras along."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from hydrarig import ranges
from hydrarig.packs.images import open_image
from hydrarig.packs.importers.base import Importer, Names, select
from hydrarig.packs.parallel import in_parallel
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array


def shrunk(size: tuple[int, int], longest: int | None) -> tuple[int, int]:
    """(width, height) with the longer side at most `longest`."""
    scale = min(1, longest / max(size)) if longest else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparent pixels show white."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True, kw_only=True)
class VideoImporter(Importer):
    """`video` is false, true for every camera, or the cameras' names."""

    video: bool | Names = False
    image_size: int | None = 96
    flip: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        ranges.positive(self, "image_size")

    def cameras(self, available: Sequence[str]) -> list[str]:
        if self.video is True and not available:
            raise PackError("data.video is true, but the dataset has no colour cameras")
        if isinstance(self.video, bool):
            return list(available) if self.video else []
        return select("video", self.video, available)

    def to_video(self, pictures: Iterable[Array | bytes], where: str) -> Array:
        """uint8 [T, H, W, 3] from arrays or encoded images, a few of which are held at a time."""

        def shrink(numbered: tuple[int, Array | bytes]) -> Array:
            number, picture = numbered
            try:
                encoded = isinstance(picture, bytes)
                image = to_rgb(open_image(picture) if encoded else Image.fromarray(picture))  # type: ignore[arg-type]
            except PackError as error:
                raise PackError(f"{where}, frame {number} {error}") from error
            size = shrunk(image.size, self.image_size)
            return np.asarray(image.resize(size, Image.Resampling.BOX))

        shape: Any = getattr(pictures, "shape", ())
        if shape[3:] == (3,) and shrunk(shape[1:3], self.image_size) == shape[1:3]:
            frames = list(np.asarray(pictures))  # one read, where each frame's would cost more
        else:
            frames = in_parallel(shrink, enumerate(pictures))
        if len({frame.shape for frame in frames}) != 1:
            raise PackError(f"{where} has no frames, or frames of different sizes")
        return np.stack(frames)[:, :: -1 if self.flip else 1]
