"""Finds the cure that a refusal's words ask for."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._vocabulary.errors import StreamfoldError
from .._vocabulary.prompt import Prompt
from .adapter import Cure


def cure_by_wording(cures: Mapping[str, Cure], prompt: Prompt, error: StreamfoldError) -> Cure | None:
    """`cures` is keyed by patterns. The body counts too, since a gateway keeps its host's words there."""
    words = f"{error.message}\n{error.body or ''}"[:8000]
    for pattern, cure in cures.items():
        if cure.name not in prompt.cures and re.search(pattern, words, re.IGNORECASE):
            return cure
    return None
