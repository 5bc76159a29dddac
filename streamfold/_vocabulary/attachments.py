"""Images and PDFs in a message."""

from __future__ import annotations

import base64
import mimetypes
import os
import re
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from .errors import ConfigError
from .jsontext import Json
from .pickling import with_pickle_defaults
from .saved import damaged, optional, required

_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
}


@with_pickle_defaults
@attrs.frozen(init=False, repr=False)
class Attachment:
    """`url` is remote, or a `data:` URL that holds the content itself."""

    type: ClassVar[str]
    _usual_media_type: ClassVar[str | None] = None
    url: str
    media_type: str | None
    filename: str | None
    detail: str | None

    def __init__(
        self,
        source: bytes | os.PathLike[str] | str,
        *,
        media_type: str | None = None,
        filename: str | None = None,
        detail: str | None = None,
    ) -> None:
        if isinstance(source, os.PathLike):
            filename = filename or Path(source).name
            try:
                source = Path(source).read_bytes()
            except OSError as error:
                raise ConfigError(f"cannot read the {self.type}: {error}") from None
        if isinstance(source, bytes):
            signed = (kind for signature, kind in _SIGNATURES.items() if re.match(signature, source))
            media_type = media_type or next(signed, None) or self._media_type_for(filename or "")
            if not media_type:
                raise ConfigError("the image is not PNG, JPEG, GIF or WebP: pass media_type=")
            url = f"data:{media_type};base64,{base64.b64encode(source).decode()}"
        else:
            url = source.strip() if isinstance(source, str) else ""
            if inline := re.match(r"data:([^;,]+)[^,]*;base64,", url):
                media_type = inline[1]
            elif re.match(r"(?i)(?!file:)[a-z][a-z0-9+.-]*://", url):
                media_type = media_type or self._media_type_for(urlsplit(url).path)
            else:
                # Never a path: a string may come from a stranger's request.
                raise ConfigError(
                    f"{source!r:.80} is not a URL or a base64 data URL; for a file pass pathlib.Path(...)"
                )
        self.__attrs_init__(url, media_type, filename, detail)

    def _media_type_for(self, name: str) -> str | None:
        guess = "image/webp" if name.lower().endswith(".webp") else mimetypes.guess_type(name)[0]
        return self._usual_media_type or guess

    @property
    def base64(self) -> str | None:
        """The content, or `None` if it is remote."""
        return self.url.partition(",")[2] if self.url.startswith("data:") else None

    def to_dict(self) -> Json:
        return {"type": self.type, **attrs.asdict(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.filename or self.url[:60]!r})"


class Image(Attachment):
    """An image, from bytes, a `pathlib.Path` or a URL."""

    __slots__ = ()
    type = "image"


class Document(Attachment):
    """A PDF, from bytes, a `pathlib.Path` or a URL."""

    __slots__ = ()
    type = "document"
    _usual_media_type = "application/pdf"


ATTACHMENTS: dict[str, type[Image | Document]] = {Image.type: Image, Document.type: Document}


def attachment_from_dict(data: Any) -> Image | Document:
    options = {name: optional(data, name, str) for name in ("media_type", "filename", "detail")}
    try:
        return ATTACHMENTS[data["type"]](required(data, "url", str), **options)
    except ConfigError:
        raise damaged("an attachment's 'url' is not a URL") from None
