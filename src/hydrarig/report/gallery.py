"""The pictures that stages left in their folders, packed into the page."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.store.contents import PICTURES
from hydrarig.report.sweep import Sweep, Variant

_SUFFIXES = (".png", ".gif", ".jpg", ".jpeg", ".webp")
_LOGGED = re.compile(rf"^{PICTURES}/(?=\w+-\d{{8,}}\.png$)|-\d{{8,}}\.png$")
_FILES = 4  # of each stage
_VARIANTS = 9  # of each file
_PAGE_BYTES = 10 << 20
_PICTURE_BYTES = 2 << 20
_SIDE = 1600


class Picture(NamedTuple):
    caption: str
    uri: str
    width: int
    height: int


class Shelf(NamedTuple):
    title: str
    pictures: list[Picture]
    total: int


def gallery(sweep: Sweep, variants: Mapping[str, Sequence[Variant]]) -> list[Shelf]:
    """A shelf for each file name, with that picture from one seed of each variant."""
    wanted: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for stage, own in variants.items():
        for variant in own:
            if ref := next((ref for ref in variant.refs if ref in sweep.records), None):
                names = [n for n in sweep.records[ref]["outputs"] if n.lower().endswith(_SUFFIXES)]
                # Of a picture that was logged again and again, the last.
                last = {_LOGGED.sub("", name): name for name in sorted(names)}
                names = list(last.values())
                # Deeper folders tend to hold data, such as a pack's frames.
                shallow = sorted((n for n in names if n.count("/") < 2), key=lambda n: "/" in n)
                for name in shallow[:_FILES]:
                    if not sweep.store.holds(ref, name):
                        continue  # a link out of the store
                    caption = f"{variant.task} {variant.name}".strip()
                    wanted[f"{stage} · {_LOGGED.sub('', name)}"].append(
                        (caption, sweep.store.result(ref) / name)
                    )
    shelves = [Shelf(title, [], len(found)) for title, found in wanted.items()]
    room = _PAGE_BYTES
    for place in range(_VARIANTS):  # in rounds, so that one large film leaves room for the rest
        for shelf in shelves:
            if (
                place < shelf.total
                and room > 0
                and (picture := _packed(*wanted[shelf.title][place]))
            ):
                shelf.pictures.append(picture)
                room -= len(picture.uri)
    return [shelf for shelf in shelves if shelf.pictures]


def _packed(caption: str, path: Path) -> Picture | None:
    """A picture that is too large becomes a smaller still; a file that is none is passed over."""
    from PIL import Image

    with suppress(OSError, ValueError, Image.DecompressionBombError):
        with Image.open(path, formats=["PNG", "GIF", "JPEG", "WEBP"]) as image:
            kind, size = image.get_format_mimetype(), image.size
            if path.stat().st_size <= _PICTURE_BYTES:
                data = path.read_bytes()
            else:
                image.thumbnail((_SIDE, _SIDE))
                image.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=85)
                kind, data = "image/jpeg", buffer.getvalue()
        return Picture(caption, f"data:{kind};base64,{base64.b64encode(data).decode()}", *size)
    return None
