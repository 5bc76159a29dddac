"""An answer's events as blocks of HTML. A live answer and a stored one take the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape

from ...._pipeline.output import PASSIVE_KINDS
from ...._rendering.code import code_block, indented_json
from ...._rendering.markdown import render_markdown, verbatim
from ...._rendering.page import LONGEST_RESULT, source_html
from ...._rendering.sources import Source
from ...._rendering.text import call_text, outcome_text, shortened
from ...._vocabulary.blocks import Block, ToolCall
from ...._vocabulary.chunks import BlockEnd, Finish, ResponseStart
from ...._vocabulary.jsontext import Json, is_json
from ...._vocabulary.messages import Message, ToolResult
from ...._vocabulary.response import Response
from ..events import hide_tool_result, to_events
from .tree import Element, parse

_DELTAS = {"text_delta": "text", "refusal_delta": "refusal", "reasoning_delta": "reasoning"}
_OF_A_TURN = {*_DELTAS, "response_start", "block_end", "restart"}
# A line may begin a block if it has no indent. Its first characters do not yet say which kind.
_BLOCK_START = re.compile(r"\n\n(?=\S(?:.{20}|.*\n))")
# Such a line would for a moment make a heading of the paragraph above it, or be shown as code.
_UNDECIDED_LINE = re.compile(r"[-=`> \t]*")


def answer_blocks(
    entries: Sequence[Response | ToolResult | Message], *, tool_results: bool = False
) -> list[str]:
    """The blocks that `protocol="html"` ends with, from the turns and results of one answer."""
    blocks = Blocks()
    for event in to_events(item for entry in entries for item in _items_of(entry)):
        blocks.add(event if tool_results else hide_tool_result(event))
    return [element.html() for element in blocks.draw()]


def _items_of(entry: Response | ToolResult | Message) -> Iterator[object]:
    if isinstance(entry, Message):
        entry = Response([part for part in entry.content if isinstance(part, Block)])
    if isinstance(entry, ToolResult):
        yield entry
    else:
        yield ResponseStart()
        yield from map(BlockEnd, range(len(entry.blocks)), entry.blocks)
        yield Finish("stop", citations=entry.citations)


class Blocks:
    """Takes an answer's events, and draws what they add up to."""

    def __init__(self) -> None:
        self._earlier_turns: list[Element] = []
        self._turn = _Turn()

    def add(self, event: Json) -> None:
        if self._turn.is_over and event["type"] in _OF_A_TURN:
            self._earlier_turns += self._turn.draw()
            self._turn = _Turn()
        if event["type"] == "restart":
            self._turn = _Turn()
        else:
            self._turn.add(event)

    def draw(self) -> tuple[Element, ...]:
        return (*self._earlier_turns, *self._turn.draw())

    @property
    def settled_length(self) -> int:
        """The characters of this turn that the next drawing need not render again."""
        return self._turn.settled_length

    @property
    def length(self) -> int:
        return self._turn.length


class _Turn:
    def __init__(self) -> None:
        self.is_over = False
        #: The characters of text and reasoning, and how many of them are drawn for good.
        self.length = self.settled_length = 0
        #: By index, as in a `block_end` event, but with the text as a list of `pieces`.
        self._blocks: dict[int, Json] = {}
        self._sources: dict[str, Source] = {}
        self._results: list[Element] = []
        #: What the last drawing was made of.
        self._parts: dict[tuple[str, int], _Part] = {}

    def add(self, event: Json) -> None:
        match event["type"]:
            case kind if kind in _DELTAS:
                block = self._blocks.setdefault(event["index"], {"type": _DELTAS[kind], "pieces": []})
                block["pieces"].append(event["text"])
                self.length += len(event["text"])
            case "block_end":
                block = self._blocks[event["index"]] = dict(event["block"])
                block["pieces"] = [block.pop("text", "")]
            case "block_dropped":
                self._blocks.pop(event["index"], None)
            case "tool_result":
                self._results += parse(_result_html(event))
            case "finish" | "end":
                self.is_over = True
        for source in event.get("sources", ()):
            label, link = source["label"], source["link"]
            known = self._sources.get(link or label)
            if not known or label != link:  # a host may list the URL first, and its title later
                self._sources[link or label] = Source(
                    known.number if known else len(self._sources) + 1, label, link
                )

    def draw(self) -> list[Element]:
        elements: list[Element] = []
        self.length = self.settled_length = 0
        runs = list(self._runs())
        for number, run in enumerate(runs):
            for kind, text in run.items():
                part = self._parts.setdefault((kind, number), _Part(kind))
                is_whole = self.is_over or number < len(runs) - 1
                elements += part.draw(text, is_whole=is_whole)
                self.length += len(text)
                self.settled_length += part.settled_length
        # At the turn's end, or each new block would have to be put in front of them.
        if self.is_over and self._sources:
            elements += parse(
                f'<div class="sf-sources">{"".join(map(source_html, self._sources.values()))}</div>'
            )
        return elements + self._results

    def _runs(self) -> Iterator[dict[str, str]]:
        """The reasoning, the text and the call up to each break in the text.

        Hosts begin a block at each citation, and a model that continues may reason first. Neither is a
        break, since it can come in the middle of the Markdown.
        """
        reasoning: list[str] = []
        text: list[str] = []

        def take(call: str = "") -> dict[str, str]:
            run = {"reasoning": "\n\n".join(filter(None, reasoning)), "text": "".join(text), "call": call}
            reasoning.clear()
            text.clear()
            return run

        for _, block in sorted(self._blocks.items()):
            block["pieces"] = ["".join(block["pieces"])]
            (reasoning if block["type"] == "reasoning" else text).extend(block["pieces"])
            if block["type"] == "tool_call" and block["complete"]:
                yield take(call_text(ToolCall(block["id"], block["name"], block["arguments"], complete=True)))
            elif block.get("commentary") or (
                block["type"] == "opaque" and block["kind"] not in PASSIVE_KINDS
            ):
                yield take()
        yield take()


class _Part:
    """Draws a text that grows. Of Markdown, only the last blocks are rendered again until it is whole."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._drawn_for: tuple[str, bool] | None = None
        self._drawn: list[Element] = []
        self._settled_text = ""
        self._settled: list[Element] = []
        self.settled_length = 0

    def draw(self, text: str, *, is_whole: bool) -> list[Element]:
        wanted = text, is_whole and self._kind == "text"
        if wanted == self._drawn_for:
            if self._kind != "text":  # it has stopped growing
                self.settled_length = len(text)
        elif self._kind == "text" and not is_whole:
            self._drawn = self._draw_growing(text)
            self.settled_length = len(self._settled_text)
        else:
            self._drawn = parse(_RENDERERS[self._kind](text)) if text.strip() else []
            self.settled_length = len(text) if is_whole else 0
        self._drawn_for = wanted
        return self._drawn

    def _draw_growing(self, text: str) -> list[Element]:
        """Later text can show that a block was settled too soon. The drawing of the whole text mends that."""
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled = "", []
        rest = text[len(self._settled_text) :]
        lines, newline, last_line = rest.rpartition("\n")
        if _UNDECIDED_LINE.fullmatch(last_line):
            rest = lines + newline
        elements = _markdown(rest)
        drawn = self._settled + elements
        if len(elements) > 1 and (cuts := [found.end() for found in _BLOCK_START.finditer(rest)]):
            # The last cut may be inside the last block, so one from the middle is tried too.
            for cut in dict.fromkeys((cuts[-1], cuts[len(cuts) // 2], cuts[0])):
                head = _markdown(rest[:cut])
                if head == elements[: len(head)] and head + _markdown(rest[cut:]) == elements:
                    self._settled_text += rest[:cut]
                    self._settled = self._settled + elements[: len(head)]
                    break
        return drawn


def _markdown(text: str) -> list[Element]:
    return parse(render_markdown(text, loose_lists=True))


def _text_html(text: str) -> str:
    if text.lstrip().startswith(("{", "[")) and is_json(text):
        return code_block(indented_json(text), "json")
    return render_markdown(text, loose_lists=True)


def _folded(classes: str, title: str, html: str) -> str:
    return f'<details class="{classes}"><summary>{escape(title)}</summary>{html}</details>'


def _result_html(event: Json) -> str:
    refused, stopped = bool(event.get("refused")), bool(event.get("stopped"))
    title = outcome_text(event["name"], is_error=event["is_error"], refused=refused, stopped=stopped)
    outcome = " sf-refused" if refused else " sf-stopped" if stopped else " sf-failed" * event["is_error"]
    classes = "sf-result" + outcome
    if event.get("content"):
        return _folded(classes, title, verbatim(shortened(event["content"], LONGEST_RESULT)))
    return f'<div class="{classes}">{escape(title)}</div>'


_RENDERERS: dict[str, Callable[[str], str]] = {
    "text": _text_html,
    "reasoning": lambda text: _folded("sf-reasoning", "Reasoning", render_markdown(text, loose_lists=True)),
    "call": lambda text: f'<div class="sf-call" dir="ltr"><code>{escape(text)}</code></div>',
}
