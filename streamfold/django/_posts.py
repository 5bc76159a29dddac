"""What a visitor posts, as steps of a chat. All of it is untrusted input.

The steps are stored ahead of the run, so that a 202 means that they are safe and a task needs only an id.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat

from .._client.chat import BaseChat
from .._client.chat.history import History, step_for
from .._vocabulary.attachments import Document, Image, text_of
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json
from .._vocabulary.media_types import by_signature
from .._vocabulary.messages import Message
from ._transcript import can_continue

#: The steps to store ahead of a run, or `None` if the post is a repeat or leaves nothing to do.
Plan = Callable[[History], list[Json] | None]

_LONGEST_TOKEN = 200


class RefusedError(Exception):
    """Its message is for the visitor."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


def too_large(limit: int) -> RefusedError:
    return RefusedError(f"The files of a message can be {filesizeformat(limit)} in all.".replace("\xa0", " "))


def read_question(
    request: HttpRequest, chat: BaseChat[Any], *, most_characters: int, most_files: int, most_bytes: int
) -> Plan:
    # A browser sends each line break of a form as CRLF.
    text = request.POST.get("message", "").replace("\r\n", "\n").lstrip("\ufeff\n").rstrip()
    uploads = [upload for name in request.FILES for upload in request.FILES.getlist(name)]
    token = request.POST.get("token", "")
    if not (text or uploads):
        raise RefusedError("The message is empty.")
    if len(text) > most_characters:
        raise RefusedError(f"A message can have at most {most_characters:,} characters.")
    if len(uploads) > most_files:
        raise RefusedError(f"A message can have {f'at most {most_files}' if most_files else 'no'} files.")
    if sum(upload.size or 0 for upload in uploads) > most_bytes:
        raise too_large(most_bytes)
    if len(token) > _LONGEST_TOKEN:
        raise RefusedError(f"A token can have at most {_LONGEST_TOKEN} characters.")
    files = [_read_file(upload, chat) for upload in uploads]
    step = step_for(Message("user", [*files, text] if text else files)) | ({"token": token} if token else {})
    return lambda history: None if token in history.tokens else [step]


def _read_file(upload: UploadedFile[Any], chat: BaseChat[Any]) -> Image | Document:
    """Its content says what it is, since a browser's label is only a guess from its name."""
    name, content = upload.name, upload.read()
    if not content:
        raise RefusedError(f"The file {name} is empty.")
    kind = Image if (by_signature(content) or "").startswith("image/") else Document
    try:
        attachment = kind(content, filename=name)
        text_of(attachment)
        chat.stream([attachment])  # never read: making it shows whether the host's format can hold the file
    except ConfigError:
        raise RefusedError(
            f"The model cannot read the file {name}. Try a PNG or JPEG image, a PDF, or text saved as UTF-8."
        ) from None
    return attachment


def read_decisions(request: HttpRequest) -> Plan:
    approved, refused = (set(request.POST.getlist(name)) for name in ("approve", "refuse"))
    if approved & refused:
        raise RefusedError("A call cannot be both approved and refused.")

    def plan(history: History) -> list[Json] | None:
        if not history.exchanges:
            raise RefusedError("The chat has no message to go on from.")
        if not (approved or refused):
            return [] if history.is_live or can_continue(history) else None
        if not approved | refused <= history.call_ids:
            raise RefusedError("No such call waits for approval.")
        ids = (call.id for call in history.pending())
        new = {call_id: call_id in approved for call_id in ids if call_id in approved | refused}
        # An approval can be taken back until its tool starts.
        not_run = (call.id for call in history.open_calls() if history.last.decisions.get(call.id) is True)
        new |= {call_id: False for call_id in not_run if call_id in refused}
        return [{"step": "decided", "decisions": new}] if new else None

    return plan
