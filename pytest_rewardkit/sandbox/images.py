"""Decode an image that the submission made."""

import io
import warnings
from typing import TYPE_CHECKING

from pytest_rewardkit.errors import SubmissionError, describe

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 100_000_000


def load(content: bytes) -> "Image":
    from PIL import Image, UnidentifiedImageError

    too_large = SubmissionError(f"the image is past the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content))
            if image.format == "EPS":  # Pillow would hand it to Ghostscript
                raise UnidentifiedImageError
            if image.width * image.height <= MAX_PIXELS:
                image.load()
                return image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise SubmissionError("not an image in a known format") from None
    except Exception as error:  # decoders raise all sorts
        raise SubmissionError(f"the image is corrupt: {describe(error)}") from None
    raise too_large


def low_bytes(content: bytes) -> "Image | None":
    """Of a colour PNG with 16 bits a channel, the half that Pillow drops."""
    from PIL import Image

    image = Image.open(io.BytesIO(content))
    if image.format != "PNG" or image.tile[0].args not in ("RGB;16B", "RGBA;16B"):
        return None
    image.tile = [tile._replace(args=f"{image.mode};16L") for tile in image.tile]
    image.load()
    return image
