"""Gemini's sources. Its offsets count UTF-8 bytes of the whole answer."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any

import attrs

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json, compact_json
from ..response.builder import ResponseBuilder
from ..response.metadata import first_text, objects

_CHARACTERS_A_FRAGMENT = 1024


class ByteOffsets:
    """Cites passages that are given in bytes, at a cost that does not grow with the text."""

    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._fragments: list[bytes] = []
        #: Where each fragment begins, and last where the text ends.
        self._bytes, self._characters = [0], [0]
        #: Citations, still in bytes, whose passage has not arrived whole.
        self._early: list[tuple[Citation, int, int]] = []

    def text_bytes(self) -> int:
        """Take in the text that has arrived, and return its length."""
        text = self._builder.text_from(self._characters[-1])
        for start in range(0, len(text), _CHARACTERS_A_FRAGMENT):
            fragment = text[start : start + _CHARACTERS_A_FRAGMENT]
            self._fragments.append(fragment.encode())
            self._bytes.append(self._bytes[-1] + len(self._fragments[-1]))
            self._characters.append(self._characters[-1] + len(fragment))
        return self._bytes[-1]

    def cite(self, citation: Citation, start: Any, end: Any, *, offset: int = 0) -> None:
        """`start` and `end` are the host's own values, and count from the byte `offset`."""
        start = start or 0
        if type(start) is not int or type(end) is not int:
            self._builder.cite(citation)
        elif offset + end > self.text_bytes():
            self._early.append((citation, offset + start, offset + end))
        else:
            self._cite_bytes(citation, offset + start, offset + end)

    def flush(self) -> None:
        if self._early:
            self.text_bytes()
        for citation, start, end in self._early:
            self._cite_bytes(citation, start, end)

    def _cite_bytes(self, citation: Citation, start: int, end: int) -> None:
        self._builder.cite(attrs.evolve(citation, start=self._index(start), end=self._index(end)))

    def _index(self, offset: int) -> int:
        position = bisect_right(self._bytes, max(offset, 0)) - 1
        if position == len(self._fragments):
            return self._characters[-1]
        before = self._fragments[position][: max(offset, 0) - self._bytes[position]]
        return self._characters[position] + len(before.decode(errors="ignore"))


def _describe(chunk: Json) -> Citation:
    """A grounding chunk has one member, such as "web", "retrievedContext" or "maps"."""
    source = next(iter(objects(list(chunk.values()))), {})
    url, title, quote = (
        first_text(source, "uri", "sourceUri"),
        first_text(source, "title"),
        first_text(source, "text"),
    )
    return Citation(url, title, quote, data=chunk, source_id=first_text(source, "documentName"))


class GroundingReader:
    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._offsets = ByteOffsets(builder)
        #: Indexes in supports count along the chunks of all events.
        self._chunks: list[Json] = []
        self._cited_chunks: set[int] = set()
        self._seen: set[str] = set()

    def read_grounding(self, metadata: Json) -> None:
        chunks = objects(metadata.get("groundingChunks"))
        repeated = chunks[: len(self._chunks)] == self._chunks
        self._chunks += chunks[len(self._chunks) :] if repeated else chunks
        for support in objects(metadata.get("groundingSupports")):
            indexes = support.get("groundingChunkIndices")
            for index in indexes if isinstance(indexes, list) else ():
                if type(index) is int and 0 <= index < len(self._chunks):
                    self._cited_chunks.add(index)
                    source = _describe(self._chunks[index])
                    self._cite(attrs.evolve(source, data={**source.data, **support}), support.get("segment"))

    def read_recitations(self, metadata: Json) -> None:
        """Passages that the model quoted from its training data. Vertex has its own name for the list."""
        for wire in objects(metadata.get("citationSources") or metadata.get("citations")):
            self._cite(Citation(first_text(wire, "uri"), first_text(wire, "title"), data=wire), wire)

    def _cite(self, citation: Citation, segment: Any) -> None:
        if (key := compact_json(citation.data)) in self._seen:
            return
        self._seen.add(key)
        span = segment if isinstance(segment, dict) else {}
        self._offsets.cite(citation, span.get("startIndex"), span.get("endIndex"))

    def flush(self) -> None:
        self._offsets.flush()
        for index, chunk in enumerate(self._chunks):
            if index not in self._cited_chunks:
                self._builder.cite(_describe(chunk))
