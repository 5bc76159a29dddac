"""Tool names that a format would refuse go out under an alias, and come back as the caller's."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Tool


class NameRule(NamedTuple):
    longest: int
    #: Patterns for a character that a name cannot hold, and for one that it cannot start with.
    refused: str = r"[^a-zA-Z0-9_-]"
    refused_first: str | None = None

    def alias(self, name: str) -> str:
        """The name itself if it fits. It depends on nothing else, so that it is stable across turns."""
        alias = re.sub(self.refused, "_", name) or "_"
        if self.refused_first and re.match(self.refused_first, alias):
            alias = f"_{alias}"
        if len(alias) > self.longest:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            alias = f"{alias[: self.longest - len(digest) - 1]}_{digest}"
        return alias


COMMON_NAMES = NameRule(64)
ANTHROPIC_NAMES = NameRule(128)
GEMINI_NAMES = NameRule(128, r"[^a-zA-Z0-9_.:-]", r"[^a-zA-Z_]")


def names_by_alias(tools: Iterable[Tool | Json]) -> dict[str, str]:
    """The caller's names, by each alias that they may have been sent under."""
    names = {tool.name for tool in tools if isinstance(tool, Tool)}
    rules = (COMMON_NAMES, ANTHROPIC_NAMES, GEMINI_NAMES)
    return {alias: name for name in names for rule in rules if (alias := rule.alias(name)) not in names}
