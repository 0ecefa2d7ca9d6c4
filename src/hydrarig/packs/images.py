"""Opening images that other people made."""

import warnings
from io import BytesIO
from pathlib import Path

from PIL import Image

from hydrarig.packs.problems import PackError

MAX_PIXELS = 64_000_000


def open_image(source: Path | bytes) -> Image.Image:
    """Decode a PNG or JPEG, refusing one past `MAX_PIXELS` by its header.

    Messages continue a sentence that starts with the image's name.
    """
    too_large = PackError(f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        data = source if isinstance(source, bytes) else source.read_bytes()
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(BytesIO(data), formats=("PNG", "JPEG"))
        if image.width * image.height <= MAX_PIXELS:
            image.load()
            return image
    except Image.DecompressionBombError:
        pass
    except FileNotFoundError:
        raise PackError("is missing") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise PackError("is not a complete PNG or JPEG image") from error
    raise too_large
