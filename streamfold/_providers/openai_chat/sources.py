"""The sources of a Chat answer: annotations in its deltas, or lists beside its choices."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json, compact_json
from ..response.builder import ResponseBuilder
from ..response.metadata import first_text, objects, read_annotation


class SourceReader:
    def __init__(self, draft: ResponseBuilder) -> None:
        self._draft = draft
        self._annotations: set[str] = set()
        self._lists: tuple[Any, Any] | None = None
        self._listed: dict[str, Json] = {}

    def read_annotations(self, annotations: Any) -> None:
        for wire in objects(annotations):
            # Gateways send them all again with the finish.
            if (key := compact_json(wire)) not in self._annotations:
                self._annotations.add(key)
                if citation := read_annotation(wire, 0):
                    self._draft.cite(citation)
                else:
                    self._draft.extra.setdefault("annotations", []).append(wire)

    def read_lists(self, urls: Any, results: Any) -> None:
        """Perplexity repeats both lists on every chunk. Its marks, such as [1], count along `urls`."""
        if (urls, results) == self._lists:
            return
        self._lists = urls, results
        entries = (
            [{"url": url} if isinstance(url, str) else url for url in urls] if type(urls) is list else []
        )
        by_url = {
            url: wire for wire in objects(entries) + objects(results) if (url := first_text(wire, "url"))
        }
        for url, wire in by_url.items():
            if len(wire) > len(self._listed.get(url, ())):
                self._listed[url] = wire
                self._draft.cite(
                    Citation(url, first_text(wire, "title"), first_text(wire, "snippet"), data=wire)
                )
