"""The media type of an attachment, from its content and its name."""

from __future__ import annotations

import codecs
import mimetypes
import re
from pathlib import PurePosixPath

PDF = "application/pdf"

_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"(\xef\xbb\xbf)?\s*%PDF": PDF,
}
_OFFICE = "application/vnd.openxmlformats-officedocument."
#: `mimetypes` knows these only on some systems.
_BY_SUFFIX = {
    ".webp": "image/webp",
    ".md": "text/markdown",
    ".docx": _OFFICE + "wordprocessingml.document",
    ".xlsx": _OFFICE + "spreadsheetml.sheet",
    ".pptx": _OFFICE + "presentationml.presentation",
}
_MISSPELLED = {"image/jpg": "image/jpeg", "image/pjpeg": "image/jpeg", "image/x-png": "image/png"}


def by_signature(content: bytes, label: str | None = None) -> str | None:
    if is_text(label) and content.startswith(codecs.BOM_UTF8):
        return None
    return next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, content)), None)


def by_name(name: str) -> str | None:
    suffix = PurePosixPath(name).suffix.lower()
    return _BY_SUFFIX.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0]


def normalized(label: str | None) -> str | None:
    """A label as hosts spell it, without parameters. One that says only "bytes" is `None`."""
    label = (label or "").partition(";")[0].strip().lower()
    return None if label in ("", "application/octet-stream") else _MISSPELLED.get(label, label)


def is_text(media_type: str | None) -> bool:
    pattern = r"text/.*|application/(.*\+|x-)?(json|jsonl|ndjson|xml|yaml|toml|javascript|sql)"
    return bool(re.fullmatch(pattern, media_type or ""))


def suffix_for(media_type: str) -> str:
    known = (suffix for suffix, kind in _BY_SUFFIX.items() if kind == media_type)
    return next(known, None) or mimetypes.guess_extension(media_type) or ""
