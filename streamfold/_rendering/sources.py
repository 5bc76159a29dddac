"""Citations as a numbered list of sources, for every display and encoder."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator

import attrs

from .._vocabulary.citations import Citation, source_key

# Blanks and control characters are refused because browsers and terminals each read them differently.
_WEB_URL = r"(?i)https?://[^/\\?#\s\x00-\x1f\x7f-\x9f][^\s\x00-\x1f\x7f-\x9f]*"
_BLANKS_AND_CONTROLS = r"[\s\x00-\x1f\x7f-\x9f]+"


@attrs.frozen
class Source:
    """`label` is one line of plain text. `link` is an http or https URL. Both still need escaping."""

    number: int
    label: str
    link: str | None


class SourceList:
    """Numbers sources from 1 in the order in which they are first cited."""

    def __init__(self, citations: Iterable[Citation] = ()) -> None:
        self._sources: dict[Hashable, Source] = {}
        self.add(citations)

    def add(self, citations: Iterable[Citation]) -> None:
        for citation in citations:
            if (key := source_key(citation)) not in self._sources:
                self._sources[key] = _describe(citation, len(self._sources) + 1)
            elif citation.title:  # a host may list the URL first, and its title later
                self._sources[key] = _describe(citation, self._sources[key].number)

    def number_of(self, citation: Citation) -> int:
        return self._sources[source_key(citation)].number

    def __iter__(self) -> Iterator[Source]:
        return iter(self._sources.values())

    def __len__(self) -> int:
        return len(self._sources)


def _describe(citation: Citation, number: int) -> Source:
    url = (citation.url or "").strip()
    names = (citation.title, url, citation.source_id, (citation.quote or "")[:80])
    lines = (re.sub(_BLANKS_AND_CONTROLS, " ", name or "").strip() for name in names)
    link = url.replace(" ", "%20")
    return Source(
        number, next(filter(None, lines), "Untitled"), link if re.fullmatch(_WEB_URL, link) else None
    )
