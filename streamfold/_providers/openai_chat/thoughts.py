"""Reasoning, which every Chat host sends and signs in fields of its own."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from ..._vocabulary.jsontext import Json
from ..response.builder import OpenBlock, ResponseBuilder, string

#: Lists of fragments: OpenRouter's, and those of litellm's proxy.
FRAGMENT_FIELDS = ("reasoning_details", "thinking_blocks")
_PROSE_FIELDS = ("text", "summary", "thinking")
_PLAIN_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_SIGNED_FIELDS = frozenset({*FRAGMENT_FIELDS, "reasoning_opaque"})
THOUGHT_FIELDS = _SIGNED_FIELDS.union(_PLAIN_FIELDS)
_FRAGMENTS_PER_JOIN = 256


class ThoughtAssembler:
    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self.block: OpenBlock | None = None
        #: By field: the fragments, and how many there must be before they are joined again.
        self._fragments: dict[str, list[Json]] = {}
        self._join_at: dict[str, int] = {}

    def read(self, delta: Json) -> None:
        # Hosts mirror the same text in several fields, so only the first one counts.
        written = False
        for field in _PLAIN_FIELDS:
            if text := delta.get(field):
                self._write(text, field)
                written = True
                break
        if _SIGNED_FIELDS.isdisjoint(delta):
            return
        for field in FRAGMENT_FIELDS:
            mirrored = written
            for fragment in delta.get(field) or ():
                written |= self._read_fragment(field, fragment, mirrored=mirrored)
        if delta.get("reasoning_opaque"):  # GitHub Copilot
            self._sign(delta["reasoning_opaque"], "reasoning_text")

    def read_part(self, part: Json) -> None:
        """A typed part of `content`: Mistral's "thinking", or Databricks' "reasoning"."""
        field = "content" if part["type"] == "thinking" else None
        fragments = (
            part.get("thinking") or part.get("summary") or part.get("content") or part.get("text") or ()
        )
        for fragment in [{"text": fragments}] if isinstance(fragments, str) else fragments:
            self._write(fragment.get("text") or "", field)
            self._sign(fragment.get("signature"), field)
        self._sign(part.get("signature"), field)

    def _write(self, text: str, field: str | None) -> OpenBlock:
        self.block = self.block or self._builder.open("reasoning")
        if field:
            self.block.state["field"] = field
        self._builder.write(self.block, text)
        return self.block

    def _sign(self, signature: str | None, field: str | None) -> None:
        if signature:
            self._write("", field).state["signature"] = string(signature)
            self._builder.progress += 1

    def _read_fragment(self, field: str, fragment: Json, *, mirrored: bool) -> bool:
        """Returns whether it held text."""
        text = "".join([string(fragment.get(name)) for name in _PROSE_FIELDS])
        if text or fragment.get("signature") or fragment.get("data"):
            self._write("" if mirrored else text, None)
            self._builder.progress += 1
            kept = self._fragments.setdefault(field, [])
            kept.append(fragment)
            # One dict for each token would take more memory than the text.
            if len(kept) >= self._join_at.get(field, _FRAGMENTS_PER_JOIN):
                kept[-_FRAGMENTS_PER_JOIN:] = join_details(kept[-_FRAGMENTS_PER_JOIN:])
                self._join_at[field] = len(kept) + _FRAGMENTS_PER_JOIN
        return bool(text)

    def keep_fragments(self) -> None:
        if self.block:
            self.block.state.update({field: join_details(kept) for field, kept in self._fragments.items()})
            self._fragments, self._join_at = {}, {}

    def close(self) -> None:
        if self.block:
            self.keep_fragments()
            self._builder.close(self.block)
            self.block = None


def join_details(fragments: Iterable[Json]) -> list[Json]:
    """Join neighbours of equal type and index. An encrypted entry is never a fragment."""
    joined: list[Json] = []
    for _, group in groupby(fragments, lambda fragment: (fragment.get("type"), fragment.get("index"))):
        run: list[Json] = []
        for fragment in group:
            # The signature comes last, so text after it belongs to another thought.
            signed = run and run[-1].get("signature") and (fragment.get("text") or fragment.get("thinking"))
            if run and (signed or fragment.get("data")):
                joined.append(_join(run))
                run = []
            run.append(fragment)
        joined.append(_join(run))
    return joined


def _join(run: list[Json]) -> Json:
    whole = dict(run[0])
    for fragment in run:
        whole.update({name: value for name, value in fragment.items() if value})
    for field in _PROSE_FIELDS:
        if isinstance(whole.get(field), str):
            whole[field] = "".join([string(fragment.get(field)) for fragment in run])
    return whole
