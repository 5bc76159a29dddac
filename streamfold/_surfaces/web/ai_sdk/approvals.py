"""Approval ids. Each holds its turn's calls, signed, so that a browser cannot change what will run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from django.core.signing import BadSignature, Signer

from ...._vocabulary.blocks import ToolCall
from ...._vocabulary.jsontext import Json

_SALT = "streamfold.ai-sdk.approval"
_VERSION = 1


class Approval(NamedTuple):
    """The id of the call that waits, and all the calls of its turn."""

    call_id: str
    calls: list[ToolCall]


def make_approval_id(call_id: str, calls: Iterable[Json]) -> str:
    fields = [[call["id"], call["name"], call["arguments"]] for call in calls]
    return Signer(salt=_SALT).sign_object(
        {"version": _VERSION, "id": call_id, "calls": fields}, compress=True
    )


def read_approval_id(approval_id: str) -> Approval | None:
    """What the id holds, or `None` if this site did not make it."""
    try:
        data = Signer(salt=_SALT).unsign_object(approval_id)
    except (BadSignature, UnicodeError):
        return None
    return Approval(data["id"], [ToolCall(*fields) for fields in data["calls"]])
