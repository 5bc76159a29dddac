"""The sources that an answer cites."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import deepcopy
from typing import Any

import attrs

from .jsontext import Json, without_none
from .pickling import with_pickle_defaults
from .saved import optional

_SAVED_FIELDS = {"url": str, "title": str, "quote": str, "start": int, "end": int, "source_id": str}


@with_pickle_defaults
@attrs.frozen
class Citation:
    """A source, and the passage of the answer that it supports.

    Attributes:
        url: Where the source is. It is the host's text, so check its scheme before you link to it.
        title: The source's title or file name.
        quote: The source's own words.
        start: Where the passage begins in `Response.text`, or `None` if the host names no passage.
        end: Where it ends: `response.text[start:end]` is the passage. On a chunk, a `start` with no
            `end` means that the passage runs to the end of that chunk's block.
        data: The host's own object.
        source_id: What tells sources without a URL apart: a file's id, or `"document 2"` for the second
            document of the request.
    """

    url: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None
    data: Json = attrs.field(factory=dict, hash=False, repr=False)
    source_id: str | None = attrs.field(default=None, kw_only=True)

    def to_dict(self) -> Json:
        """Convert the citation for saving.

        Returns:
            The fields that are set, as JSON values.
        """
        fields = {name: getattr(self, name) for name in _SAVED_FIELDS}
        return without_none(**fields, data=deepcopy(self.data) or None)


def citation_from_dict(data: Any) -> Citation:
    fields = {name: optional(data, name, kind) for name, kind in _SAVED_FIELDS.items()}
    return Citation(**fields, data=deepcopy(optional(data, "data", dict)) or {})


def source_key(citation: Citation) -> Hashable:
    """Equal for citations of one source."""
    return citation.url or (citation.source_id, citation.title or (not citation.source_id and citation.quote))


def shift_citations(citations: Iterable[Citation], by: int) -> tuple[Citation, ...]:
    """The same citations once `by` characters have been put before their text."""

    def move(offset: int | None) -> int | None:
        return None if offset is None else max(offset + by, 0)

    return tuple(attrs.evolve(each, start=move(each.start), end=move(each.end)) for each in citations)


def fit_citations(citations: Iterable[Citation], text_length: int) -> tuple[Citation, ...]:
    """Clip passages to the text, and list each source that has no passage once, as last described."""
    fitted: dict[Hashable, Citation] = {}
    for position, citation in enumerate(citations):
        start, end = citation.start, min(citation.end or 0, text_length)
        if start is not None and 0 <= start < end:
            fitted[position] = attrs.evolve(citation, end=end)
        else:
            fitted[source_key(citation)] = attrs.evolve(citation, start=None, end=None)
    return tuple(fitted.values())
