"""An answer as a notebook shows it. Styles are inline, since front ends strip style sheets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from itertools import chain, groupby
from typing import Any, NamedTuple

from .._vocabulary.attachments import Attachment
from .._vocabulary.blocks import Block, Opaque, Reasoning, Refusal, Text, ToolCall, is_commentary
from .._vocabulary.conversation import Entry
from .._vocabulary.jsontext import is_json
from .._vocabulary.messages import Message, ToolResult
from .._vocabulary.response import Response
from .._vocabulary.usage import Usage
from .code import code_block, indented_json
from .markdown import LINK_REL, render_markdown, verbatim
from .marks import Marks, render_with_marks, superscript
from .sources import Source, SourceList
from .styles import VERBATIM, with_inline_styles
from .text import (
    call_text,
    ending_note,
    is_failure,
    outcome_text,
    pending_note,
    printable,
    shortened,
    source_text,
    was_stopped,
)

_ASIDE = "margin:0.4em 0;padding:0.2em 0.8em;border-left:3px solid"
_GREY, _BLUE, _AMBER, _RED = "#9aa0a6", "#4c8dd6", "#e0a030", "#d9534f"
_QUESTION = (
    "margin:1em 0 0.5em;padding:0.4em 0.8em;border-radius:6px;background-color:rgba(128,128,128,0.15);"
    "white-space:pre-wrap;overflow-wrap:anywhere"
)
_OPEN_CALLS = (
    "The answer ends with tool calls. Any that wait for approval are in chat.pending or run.pending.\n"
    "To approve: chat.proceed({call.id: True}), or client.run(..., decisions={call.id: True})"
)
LONGEST_RESULT = 4000
_MOST_MESSAGES = 200


class _Prose(NamedTuple):
    text: str
    is_json: bool
    marks: Marks


def _aside(colour: str, inner: str) -> str:
    return f'<div style="{_ASIDE} {colour}">{inner}</div>'


def _note(colour: str, text: str) -> str:
    return text and _aside(colour, f'<span style="{VERBATIM}">{escape(text)}</span>')


def _ending(response: Response) -> tuple[str, str]:
    return _RED if is_failure(response) else _AMBER, ending_note(response)


def _small(text: str) -> str:
    return f'<div style="margin-top:0.4em;font-size:85%;opacity:0.7">{escape(text)}</div>'


def _whole(pieces: list[str]) -> str:
    # MathJax would otherwise act on any model text between dollar signs. Each formula lets it in again.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:52em">'
    return printable(f"{opening}{with_inline_styles(''.join(pieces))}</div>")


def _details(colour: str, title: str, html: str, *, unfolded: bool) -> str:
    summary = f'<summary style="cursor:pointer;opacity:0.75">{escape(title)}</summary>'
    body = f'<div style="opacity:0.8">{html}</div>'
    return f'<details{" open" * unfolded} style="{_ASIDE} {colour}">{summary}{body}</details>'


def _parts_of(response: Response) -> Iterator[Any]:
    """Neighbouring text is joined, since citations split it in the middle of its Markdown."""
    sources, offset = SourceList(response.citations), 0
    ends = sorted(
        ((each.end, sources.number_of(each)) for each in response.citations if each.end), reverse=True
    )
    for (kind, _), blocks in groupby(response.blocks, lambda block: (type(block), is_commentary(block))):
        if kind not in (Text, Refusal):
            yield from blocks
            continue
        text = "".join(block.text for block in blocks if isinstance(block, Text | Refusal))
        marks: dict[int, list[int]] = {}
        if kind is Text:
            while ends and ends[-1][0] <= offset + len(text):
                end, number = ends.pop()
                marks.setdefault(end - offset, []).append(number)
            offset += len(text)
        # A saved response does not keep its schema.
        asked, opens = kind is Text and response._schema is not None, text.lstrip().startswith(("{", "["))
        if text:
            yield _Prose(text, (asked and opens) or ((asked or opens) and is_json(text)), marks)
    if sources:
        yield sources


def _part_html(part: Any, *, unfolded: bool) -> str:
    if isinstance(part, _Prose):
        if part.is_json:
            return code_block(indented_json(part.text), "json") + superscript(chain(*part.marks.values()))
        return render_with_marks(part.text, part.marks)
    if isinstance(part, ToolResult):
        stopped = was_stopped(part)
        title = outcome_text(part.call.name, is_error=part.is_error, refused=part.refused, stopped=stopped)
        colour = _AMBER if stopped or part.refused else _RED if part.is_error else _BLUE
        lines = [shortened(part.text, LONGEST_RESULT), *map(repr, part.attachments)]
        return _details(colour, title, verbatim("\n".join(lines).strip("\n")), unfolded=unfolded)
    if isinstance(part, ToolCall):
        style = f"{VERBATIM};background-color:transparent;padding:0"
        return _aside(_BLUE, f'<code style="{style}">{escape(call_text(part))}</code>')
    if isinstance(part, Reasoning):
        title = f"Reasoning ({len(part.text):,} characters)"
        return _details(_GREY, title, render_markdown(part.text), unfolded=unfolded) if part.text else ""
    if isinstance(part, Opaque):
        return _aside(_GREY, f'<span style="opacity:0.75">{escape(part.kind.replace("_", " "))}</span>')
    return f'<div style="margin:0.4em 0;font-size:90%">{"".join(map(source_html, part))}</div>'


class Page(NamedTuple):
    entries: Sequence[Response | ToolResult]
    latest: Response
    usage: Usage | None
    status: str = ""
    #: Another update will replace this one.
    live: bool = False
    #: The stream has more to give, though `latest` may be a finished turn.
    unfinished: bool = False
    running: Sequence[ToolCall] = ()
    #: The calls that wait for approval.
    pending: Sequence[ToolCall] = ()
    how_to_approve: str = ""
    #: Seconds, where `latest.duration` is not the whole of it.
    duration: float | None = None

    def _parts(self) -> list[Any]:
        return [
            part
            for entry in self.entries
            for part in (_parts_of(entry) if isinstance(entry, Response) else [entry])
        ]

    def _state(self) -> tuple[str, str]:
        """The colour and the text of the note under the answer."""
        if self.running:
            return _BLUE, f"Running {', '.join(call.name for call in self.running)}..."
        if self.pending:
            return _AMBER, pending_note(self.pending, self.how_to_approve)
        return (_AMBER, self.status) if self.status else _ending(self.latest)

    def _footer(self) -> str:
        turns = [entry for entry in self.entries if isinstance(entry, Response)]
        usage, duration = self.usage or Usage(), self.duration or self.latest.duration
        # A count of 0 is one that the host has not reported.
        counts = [(usage.input_tokens, "in"), (usage.output_tokens, "out")]
        tokens = ", ".join(f"{count:,} {way}" for count, way in counts if count).replace(" ", " tokens ", 1)
        attempts = sum(turn.attempts for turn in turns)
        resumes = sum(len(turn.resumes) for turn in turns)
        if self.live:
            progress = "" if self.running else "streaming..."
        elif self.unfinished or not self.latest.done:
            progress = "not read to the end"
        else:
            progress = f"{duration:.1f} s" if duration else ""
        facts = (
            self.latest.model,
            len(turns) > 1 and f"{len(turns)} turns",
            tokens,
            attempts > len(turns) and f"{attempts} attempts",
            resumes and ("resumed" if resumes == 1 else f"resumed {resumes} times"),
            progress,
        )
        return " \u00b7 ".join(fact for fact in facts if fact)

    def html(self) -> str:
        parts = self._parts()
        # An update would close what the reader has opened, so nothing is folded before the last one.
        pieces = [
            _part_html(part, unfolded=self.live or (part is parts[-1] and isinstance(part, Reasoning)))
            for part in parts
        ]
        pieces.append(_note(*self._state()))
        pieces.append(_small(self._footer()))
        return _whole(pieces)

    def text(self) -> str:
        lines = []
        for part in self._parts():
            if isinstance(part, _Prose):
                lines.append(part.text)
            elif isinstance(part, ToolCall):
                lines.append(call_text(part))
            elif isinstance(part, SourceList):
                lines += map(source_text, part)
        _, note = self._state()
        return printable("\n".join([*lines, f"[{note}]"] if note else lines))


def response_html(response: Response) -> str:
    """A response does not know whether its calls wait."""
    has_open_calls = response.finish_reason == "tool_calls" and not response.error
    return Page([response], response, response.usage, _OPEN_CALLS * has_open_calls).html()


def transcript_html(
    entries: Sequence[Entry], pending: Sequence[ToolCall], how_to_approve: str = "", *, whole: bool = False
) -> str:
    """A chat. By default a long one shows only its end, since the notebook's file holds all that is shown."""
    hidden = 0 if whole else max(0, len(entries) - _MOST_MESSAGES)
    pieces = [_small(f"{hidden:,} earlier messages are not shown.")] if hidden else []
    pieces += map(_entry_html, entries[hidden:])
    if pending:
        pieces.append(_note(_AMBER, pending_note(pending, how_to_approve)))
    return _whole(pieces or [_small("The chat has no messages yet.")])


def _entry_html(entry: Entry) -> str:
    if isinstance(entry, ToolResult):
        return _part_html(entry, unfolded=False)
    if isinstance(entry, Message) and entry.role != "assistant":
        if entry.role != "user":
            return _details(_GREY, f"{entry.role.capitalize()} prompt", verbatim(entry.text), unfolded=False)
        files = [_small(repr(part)) for part in entry.content if isinstance(part, Attachment)]
        text = "\n".join(part.text for part in entry.content if isinstance(part, Text))
        text = escape(shortened(text, LONGEST_RESULT))
        return f'<div style="{_QUESTION}" dir="auto">{text}{"".join(files)}</div>'
    if isinstance(entry, Message):
        entry = Response([part for part in entry.content if isinstance(part, Block)], finish_reason="stop")
    pieces = [_part_html(part, unfolded=False) for part in _parts_of(entry)]
    pieces.append(_note(*_ending(entry)) if entry.done else _note(_AMBER, "The answer is still arriving."))
    return "".join(pieces)


def source_html(source: Source) -> str:
    label = escape(source.label)
    if source.link:
        label = f'<a href="{escape(source.link)}" rel="{LINK_REL}">{label}</a>'
    return f"<div>[{source.number}] {label}</div>"
