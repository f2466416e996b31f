"""Built-ins on images."""

import functools
from typing import TYPE_CHECKING, Unpack, cast

from pytest_rewardkit.criteria.builtin import (
    MAX_DOCUMENT_BYTES,
    Result,
    add,
    expect,
    fails,
    locate,
    require,
)
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.errors import SubmissionError, require_extra
from pytest_rewardkit.sandbox import images, places
from pytest_rewardkit.sandbox.places import StrPath

if TYPE_CHECKING:
    from PIL.Image import Image

_WIDE_MODES = ("I", "F")  # more than 8 bits a pixel, which RGBA would clip


def image_size_equals(
    path: StrPath, width: int, height: int, **options: Unpack[CheckOptions]
) -> Check:
    """The image is whole, and has this size."""
    require_extra("PIL", "image", "image_size_equals")
    require("image_size_equals", (int, float), width=width, height=height)

    def run() -> Result:
        size = _load(path, _read(path)).size
        return expect(f"the size of {path}", size, (width, height), size == (width, height))

    return add("image_size_equals", path, f"{path} is {width} by {height} pixels", run, options)


def image_similarity(
    path1: StrPath, path2: StrPath, *, tolerance: float = 0, **options: Unpack[CheckOptions]
) -> Check:
    """The share of pixels whose RGBA channels are all within `tolerance`; 0 if the sizes differ."""
    require_extra("PIL", "image", "image_similarity")
    require("image_similarity", (int, float), tolerance=tolerance)

    def run() -> Result:
        locate(path2)  # a missing answer file is the grader's fault, whatever the first is
        contents = _read(path1), _read(path2)
        first, second = _load(path1, contents[0]), _load(path2, contents[1])
        if first.size != second.size:
            return fails(f"{path1} has the size {first.size}, and {path2} {second.size}", 0.0)
        total = first.width * first.height
        low_bytes = [images.low_bytes(content) for content in contents]
        differing = _differing(first, second, low_bytes, tolerance)
        reason = f"{differing:,} of {total:,} pixels differ" if differing else ""
        return fails(reason, (total - differing) / total)

    return add("image_similarity", path1, f"{path1} looks like {path2}", run, options)


def _read(path: StrPath) -> bytes:
    return places.current().read(locate(path), MAX_DOCUMENT_BYTES)


def _load(path: StrPath, content: bytes) -> "Image":
    try:
        return images.load(content)
    except SubmissionError as error:
        raise SubmissionError(f"{path}: {error}") from None


def _differing(
    first: "Image", second: "Image", low_bytes: list["Image | None"], tolerance: float
) -> int:
    from PIL import ImageChops, ImageMath

    def apart(one: "Image", other: "Image") -> "Image":
        mask = ImageMath.lambda_eval(
            lambda image: (abs(image["a"] - image["b"]) <= tolerance) == 0, a=one, b=other
        )
        return cast("Image", mask.convert("L"))

    def wide_channels(high: "Image", low: "Image") -> list["Image"]:
        return [
            ImageMath.lambda_eval(lambda image: image["a"] * 256 + image["b"], a=one, b=other)
            for one, other in zip(
                high.convert("RGBA").split(), low.convert("RGBA").split(), strict=True
            )
        ]

    if first.mode.startswith(_WIDE_MODES) or second.mode.startswith(_WIDE_MODES):
        masks, allowed = [apart(first.convert("F"), second.convert("F"))], 0
    elif any(low_bytes):
        ours, theirs = map(
            wide_channels, (first, second), (low_bytes[0] or first, low_bytes[1] or second)
        )
        masks, allowed = list(map(apart, ours, theirs)), 0
    else:
        difference = ImageChops.difference(first.convert("RGBA"), second.convert("RGBA"))
        masks, allowed = list(difference.split()), int(tolerance)
    return sum(functools.reduce(ImageChops.lighter, masks).histogram()[allowed + 1 :])
