"""Images and documents in a message."""

from __future__ import annotations

import base64
import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from . import media_types
from .errors import ConfigError
from .jsontext import Json
from .pickling import with_pickle_defaults
from .saved import damaged, optional, required

FileSource = bytes | os.PathLike[str] | str

#: Enough base64 for the longest signature.
_HEAD = 16
#: Any other ending of a URL, such as ".php" or ".v2", says nothing about what it serves.
_TELLING_TYPES = (
    r"text/(plain|csv|html|markdown|xml)|application/(json|xml|msword|vnd\..*)|(image|audio|video)/.*"
)


@with_pickle_defaults
@attrs.frozen(init=False, repr=False)
class Attachment:
    """`url` is remote, or a `data:` URL that holds the content itself."""

    type: ClassVar[str]
    url: str
    media_type: str | None
    filename: str | None
    detail: str | None
    title: str | None = None
    cite: bool = False
    link: str | None = None

    def __init__(
        self,
        source: FileSource,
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
            # An empty text is still a text. Hosts refuse any other empty file, and do not say which one.
            if not source and not media_types.is_text(media_type or self._guess_type(source, filename)):
                raise ConfigError(f"the {self.type}{named(filename)} is empty")
        label = media_types.normalized(media_type)
        url = source.strip() if isinstance(source, str) else ""
        if isinstance(source, bytes):
            # The content's type wins over its label, because hosts refuse a label that does not match.
            label = (
                media_types.by_signature(source, label) or label or self._guess_type(source, filename or "")
            )
            url = f"data:{label};base64,{base64.b64encode(source).decode()}"
        elif inline := re.match(r"(?i)data:([^,]*);base64,", url):
            content = "".join(url[inline.end() :].split())
            label = media_types.normalized(inline[1]) or label
            label = media_types.by_signature(_decode(content[:_HEAD]), label) or label
            # 0.1.0 took any label here, and what it saved must still open.
            with suppress(ConfigError):
                label = label or self._guess_type(_decode(content), filename or "")
            label = label or "application/octet-stream"
            url = f"data:{label};base64,{content}"
        elif re.match(r"(?i)(?!file:)[a-z][a-z0-9+.-]*://", url):
            label = label or self._guess_remote_type(urlsplit(url).path)
        else:
            # Never a path: a string may come from an untrusted request.
            raise ConfigError(
                f"{source!r:.80} is not a URL or a base64 data URL; for a file pass pathlib.Path(...), "
                "and for the content itself pass bytes or use Document.from_text(...)"
            )
        self.__attrs_init__(url, label, filename, detail)

    def _guess_type(self, content: bytes, filename: str) -> str:
        if guess := media_types.by_name(filename):
            return guess
        raise ConfigError(f"the image{named(filename)} is not PNG, JPEG, GIF or WebP: pass media_type=")

    def _guess_remote_type(self, path: str) -> str | None:
        return media_types.by_name(path)

    @property
    def base64(self) -> str | None:
        """The content, or `None` if it is remote."""
        return self.url.partition(",")[2] if self.url.startswith("data:") else None

    def to_dict(self) -> Json:
        """Convert the attachment for saving.

        Returns:
            Its `type` and the fields that are set, as JSON values. A file's content is in `url`.
        """
        fields = attrs.asdict(self, filter=lambda field, value: value is not field.default)
        return {"type": self.type, **fields}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.filename or self.url[:60]!r})"


class Image(Attachment):
    """An image for a user's message or a tool's result.

    Args:
        source: Bytes, a `pathlib.Path`, or a URL. A string is never read as a path.
        media_type: Needed only if neither the content nor the name shows it.
        filename: The file's name.
        detail: OpenAI's hint for the resolution, such as "low".

    Raises:
        ConfigError: The source cannot be read, or its type is unknown.
    """

    __slots__ = ()
    type = "image"


class Document(Attachment):
    """A PDF, a text file or another file, for a user's message or a tool's result.

    Args:
        source: Bytes, a `pathlib.Path`, or a URL. A string is never read as a path. Text must be UTF-8.
        media_type: Needed only if neither the content nor the name shows it. A URL is taken for a PDF.
        filename: The file's name.
        detail: Not used.
        title: What the model and its citations call the document. By default, its file name.
        cite: Ask for citations of it, where the host has them. They arrive in `Response.citations`.
        link: Where a reader finds the document. It is not sent, and comes back as its citations' `url`.

    Raises:
        ConfigError: The source cannot be read, or its type is unknown.
    """

    __slots__ = ()
    type = "document"

    def __init__(
        self,
        source: FileSource,
        *,
        media_type: str | None = None,
        filename: str | None = None,
        detail: str | None = None,
        title: str | None = None,
        cite: bool = False,
        link: str | None = None,
    ) -> None:
        for name, value in (("title", title), ("link", link)):
            if not isinstance(value, str | None):
                raise ConfigError(f"{name} must be a string, not {value!r:.80}")
        super().__init__(source, media_type=media_type, filename=filename, detail=detail)
        self.__attrs_init__(
            self.url, self.media_type, self.filename, detail, title or None, bool(cite), link or None
        )

    @classmethod
    def from_text(
        cls, text: str, *, title: str | None = None, link: str | None = None, cite: bool | None = None
    ) -> Document:
        """Make a document from text that you have, such as an article from your database.

        Args:
            text: The content.
            title: What the model and its citations call the document.
            link: Where a reader finds it. It is not sent, and comes back as its citations' `url`.
            cite: Ask for citations of it, where the host has them. By default, if it has a `link`.

        Returns:
            The document.

        Raises:
            ConfigError: An argument is not a string.
        """
        if not isinstance(text, str):
            raise ConfigError(f"text must be a string, not {text!r:.80}: for a file use Document(...)")
        # With a BOM, since a text that begins like a PDF or a GIF would be taken for one.
        content = text.encode("utf-8-sig", "replace")
        cite = bool(link) if cite is None else cite
        return cls(content, media_type="text/plain", title=title, cite=cite, link=link)

    def _guess_type(self, content: bytes, filename: str) -> str:
        guess = media_types.by_name(filename)
        if guess and (guess == media_types.PDF or media_types.is_text(guess)):
            return guess
        with suppress(UnicodeDecodeError):  # source code has many endings, and some belong to other types too
            if "\0" not in content.decode():
                return "text/plain"
        if guess := media_types.normalized(guess):
            return guess
        if b"%PDF-" in content[:1024]:  # as far in as the format lets its header be
            return media_types.PDF
        raise ConfigError(
            f"the document{named(filename)} is neither a PDF nor UTF-8 text: "
            "save it as one of them, or pass media_type="
        )

    def _guess_remote_type(self, path: str) -> str | None:
        guess = media_types.by_name(path)
        return guess if re.fullmatch(_TELLING_TYPES, guess or "") else media_types.PDF


def named(filename: str | None) -> str:
    """The words that tell, in an error, which of many attachments is meant."""
    return f" ({filename!r})" if filename else ""


def _decode(content: str) -> bytes:
    try:
        return base64.b64decode(content + "==")
    except ValueError:
        return b""


def text_of(attachment: Attachment) -> str | None:
    """The content of a text document, or `None` for any other attachment."""
    content = attachment.base64
    if (
        content is None
        or not isinstance(attachment, Document)
        or not media_types.is_text(attachment.media_type)
    ):
        return None
    try:
        return io.TextIOWrapper(io.BytesIO(base64.b64decode(content + "==")), encoding="utf-8-sig").read()
    except ValueError as error:
        raise ConfigError(f"{attachment!r} is not UTF-8 text ({error}): save it as UTF-8") from None


ATTACHMENTS: dict[str, type[Image | Document]] = {Image.type: Image, Document.type: Document}


def attachment_from_dict(data: Any) -> Image | Document:
    options = {name: optional(data, name, str) for name in ("media_type", "filename", "detail")}
    if data["type"] == Document.type:
        options.update(title=optional(data, "title", str), cite=optional(data, "cite", bool))
        options.update(link=optional(data, "link", str))
    try:
        return ATTACHMENTS[data["type"]](required(data, "url", str), **options)
    except ConfigError:
        raise damaged("an attachment's 'url' is not a URL") from None
