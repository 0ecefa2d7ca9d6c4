"""Opening images that other people made."""

from io import BytesIO
from pathlib import Path

from PIL import Image

from hydrarig.packs.problems import PackError

MAX_PIXELS = 64_000_000
MAX_IMAGE_BYTES = 256 << 20


def open_image(source: Path | bytes) -> Image.Image:
    """Decode a PNG or JPEG, refusing one past the limits before reading its pixels.

    Messages continue a sentence that starts with the image's name.
    """
    try:
        with BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            if file.seek(0, 2) <= MAX_IMAGE_BYTES:
                image = Image.open(file, formats=("PNG", "JPEG"))
                if image.width * image.height <= MAX_PIXELS:
                    image.load()
                    return image
    except Image.DecompressionBombError:
        pass
    except FileNotFoundError:
        raise PackError("is missing") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise PackError("is not a complete PNG or JPEG image") from error
    limit = f"{MAX_PIXELS // 10**6} megapixels or {MAX_IMAGE_BYTES >> 20} MiB"
    raise PackError(f"is larger than the limit of {limit}")
