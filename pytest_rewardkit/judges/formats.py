"""Turn images and documents into what a model can take."""

import base64
import io
import os
from importlib.util import find_spec

from pytest_rewardkit.errors import SubmissionError, describe, missing_extra, require_extra
from pytest_rewardkit.sandbox import images
from pytest_rewardkit.sandbox.places import decode

_ACCEPTED_IMAGES = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "GIF": "image/gif",
    "WEBP": "image/webp",
}
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_MARKUP = (".html", ".htm", ".eml")  # readable without markitdown too
_CONVERTERS = {
    ".pdf": "PdfConverter",
    ".docx": "DocxConverter",
    ".xlsx": "XlsxConverter",
    ".xls": "XlsConverter",
    ".pptx": "PptxConverter",
    ".epub": "EpubConverter",
    ".msg": "OutlookMsgConverter",
    ".html": "HtmlConverter",
    ".htm": "HtmlConverter",
}
# The strictest provider takes 5 MB of base64, and 2,000 pixels a side when there are many images.
_MAX_IMAGE_BYTES, _MAX_SIDE = 3_700_000, 2000


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_glob(path: str) -> bool:
    return any(character in path for character in "*?[")


def is_image(path: str) -> bool:
    return _suffix(path) in _IMAGES


def is_document(path: str) -> bool:
    return _suffix(path) in _CONVERTERS or _suffix(path) in _MARKUP


def needs_converter(path: str) -> bool:
    return _suffix(path) in _CONVERTERS and _suffix(path) not in _MARKUP


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def image_url(path: str, content: bytes) -> str:
    """The image as a data URL, scaled down if a provider would refuse it."""
    suffix = _suffix(path).lstrip(".").replace("jpg", "jpeg").upper()
    if not find_spec("PIL") and suffix in _ACCEPTED_IMAGES and len(content) <= _MAX_IMAGE_BYTES:
        return data_url(_ACCEPTED_IMAGES[suffix], content)
    require_extra("PIL", "image", f"showing {path} to a judge")
    image = images.load(content)
    small = len(content) <= _MAX_IMAGE_BYTES and max(image.size) <= _MAX_SIDE
    if small and image.format in _ACCEPTED_IMAGES and not getattr(image, "is_animated", False):
        return data_url(_ACCEPTED_IMAGES[image.format], content)
    from PIL import ImageOps

    try:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value / 256)
        image = image.convert("RGBA")
    except Exception as error:  # its metadata may be corrupt too
        raise SubmissionError(f"the image cannot be shown: {describe(error)}") from None
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.save(encoded := io.BytesIO(), "PNG")
    if encoded.tell() <= _MAX_IMAGE_BYTES:
        return data_url("image/png", encoded.getvalue())
    image.convert("RGB").save(encoded := io.BytesIO(), "JPEG", quality=75)
    return data_url("image/jpeg", encoded.getvalue())


def document_text(path: str, content: bytes) -> str:
    suffix = _suffix(path)
    if suffix == ".eml":
        return _mail_text(content)
    if suffix in _MARKUP and not find_spec("markitdown"):
        return decode(content)
    require_extra("markitdown", "documents", f"showing {path} to a judge")
    from markitdown import MissingDependencyException, StreamInfo, converters

    # The converter for the suffix, not markitdown's guess: that reads a corrupt file as plain text.
    converter = getattr(converters, _CONVERTERS[suffix])
    try:
        text: str = converter().convert(io.BytesIO(content), StreamInfo(extension=suffix)).markdown
    except MissingDependencyException:
        raise missing_extra("documents", f"showing {path} to a judge") from None
    except Exception as error:  # converters raise all sorts
        raise SubmissionError(f"the document is corrupt: {describe(error)[:300]}") from None
    if text.strip():
        return text
    if suffix in _MARKUP:  # a page that its script draws
        return decode(content)
    raise SubmissionError("the document holds no text")


def _mail_text(content: bytes) -> str:
    """markitdown reads only Outlook's mail."""
    import email.policy

    try:
        mail = email.message_from_bytes(content, policy=email.policy.default)
        body = mail.get_body(("plain", "html"))
        lines = [f"{name}: {value}" for name, value in mail.items()]
        lines += [f"Attachment: {part.get_filename()}" for part in mail.iter_attachments()]
        return "\n".join([*lines, "", body.get_content() if body else ""])
    except Exception as error:
        raise SubmissionError(f"the mail is corrupt: {describe(error)[:300]}") from None
