"""What the formats share in sending attachments."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ..._vocabulary.attachments import Attachment, named, text_of
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json, is_json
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


def documents_in(value: Any) -> Iterator[Json]:
    """The documents in a request's JSON, in the order in which Claude numbers them."""
    if isinstance(value, list):
        for item in value:
            yield from documents_in(item)
    elif isinstance(value, dict):
        document = value if value.get("type") == "document" else value.get("document")
        if isinstance(document, dict):
            yield document
        else:
            yield from documents_in([value.get(name) for name in ("messages", "content", "toolResult")])


def links_by_source(entries: Iterable[Entry], body: bytes) -> dict[str, str]:
    """A citation has only a number, which counts what was sent. So each document is found by its content."""
    contents = (getattr(entry, "content", ()) for entry in entries)
    parts = (part for content in contents if isinstance(content, tuple) for part in content)
    documents = [part for part in parts if isinstance(part, Attachment)]
    if not any(document.link for document in documents) or not is_json(body.decode(errors="replace")):
        return {}
    by_content: dict[str, list[str | None]] = defaultdict(list)
    for document in documents:
        by_content[text_of(document) or document.base64 or document.url].append(document.link)
    links = {}
    for number, sent in enumerate(documents_in(json.loads(body)), 1):
        source = sent["source"] if isinstance(sent.get("source"), dict) else {}
        source = source.get("s3Location") or source
        found = (by_content.get(value) for value in source.values() if isinstance(value, str))
        if (waiting := next(filter(None, found), None)) and (link := waiting.pop(0)):
            links[f"document {number}"] = link
    return links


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
