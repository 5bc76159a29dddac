"""Model text and endings, fit to show to people."""

from __future__ import annotations

import re

from ..response import Response

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ENDINGS = {
    "length": "The answer reached the output limit.",
    "content_filter": "The provider's content filter ended the answer.",
    "refusal": "The model declined to answer.",
    "pause": "The provider paused the turn.",
    "cancelled": "Stopped.",
}


def printable(text: str) -> str:
    """Text that cannot move the cursor, recolour the screen or write to the clipboard."""
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else f"\\x{ord(found[0]):02x}", text)


def ending_note(response: Response) -> str:
    """Why an answer is not an ordinary whole one, if it is not."""
    if response.error and response.finish_reason != "cancelled":
        lead = (
            "The answer is incomplete"
            if response.finish_reason in ("interrupted", "repetition")
            else "Failed"
        )
        return f"{lead}. {type(response.error).__name__}: {response.error}"
    return _ENDINGS.get(response.finish_reason or "", "")
