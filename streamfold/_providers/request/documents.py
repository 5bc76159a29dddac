"""What the formats share in sending attachments."""

from __future__ import annotations

import json

from ..._vocabulary.attachments import Attachment, named, text_of
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.media_types import PDF, is_text, suffix_for
from ..adapter import Endpoint


def as_prompt_text(attachment: Attachment) -> str | None:
    """A text document with its title, for a format that has no part for one. `None` for any other."""
    text = text_of(attachment)
    if text is None:
        return None
    title = attachment.title or attachment.filename
    label = f" title={json.dumps(title, ensure_ascii=False)}" if title else ""
    return f"<document{label}>\n{text}\n</document>"


def file_name(document: Attachment) -> str:
    """OpenAI's formats need one, and read the type from its ending."""
    return document.filename or f"document{suffix_for(document.media_type or PDF)}"


def check_image(endpoint: Endpoint, image: Attachment) -> None:
    """A URL's ending may mislead, so only content that is here is checked."""
    if image.base64 is not None and not (image.media_type or "").startswith("image/"):
        raise endpoint.cannot(
            f"{image.media_type}{named(image.filename)} as an image", "pass it as a Document"
        )


def unsupported_document(endpoint: Endpoint, document: Attachment) -> ConfigError:
    if is_text(document.media_type):
        return endpoint.cannot("a text document by URL", "pass its bytes or a pathlib.Path")
    is_image = (document.media_type or "").startswith("image/")
    advice = "pass it as an Image" if is_image else "convert it to text or to a PDF"
    return endpoint.cannot(f"a document of the type {document.media_type}{named(document.filename)}", advice)
