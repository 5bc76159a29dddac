"""Finds the cure for a rejected request, by the text of the host's error."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._vocabulary.errors import StreamfoldError
from .._vocabulary.prompt import Prompt
from .adapter import Cure


def cure_by_wording(cures: Mapping[str, Cure], prompt: Prompt, error: StreamfoldError) -> Cure | None:
    """`cures` is keyed by patterns. The body counts too, since gateways put the original error there."""
    words = f"{error.message}\n{error.body or ''}"[:8000]
    for pattern, cure in cures.items():
        if cure.name not in prompt.cures and re.search(pattern, words, re.IGNORECASE):
            return cure
    return None
