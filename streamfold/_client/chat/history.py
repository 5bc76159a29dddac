"""A chat's rows, and what they add up to. This is a stored format.

A step is a row before it is numbered, with its `messages` still as objects. The steps, and their fields:

    seed: The `messages` that it began with, and in a fork the numbers of the `refused` exchanges.
    begin, end: A `run` of a `process` on a `machine` (a hash) has the chat, and frees it, with its `error`.
        It shows that it is alive by the file's modification time.
    question, turn, result: One of `messages`, and a visitor's `token`. A turn replaces a cut or capped one
        just before it that has no whole call. One that failed with no output has no message.
    text: The new `text` of the turn in flight, `anew` if it replaces the rest, and a changed `origin`.
    waiting, decided: The `calls` that need approval, and the `decisions`.
    started: The mark before a `call` starts.
    refused: The last question is not sent with later ones.
    cut: How many exchanges are `left_out`, their `summary`, and the `lengths` of the next one's results.
    uncut: Only `keep` of the cuts stay.
    spent: A summary failed.
    undo: The last exchange is taken back.

`billed` and `origin` hold a `host`, a `model`, a `usage` and any `bills`. An `origin` has its own `billed`
once a try has missed its schema. A result or a seed has `ends_run` if a tool ended the run. An attachment has
a hash as `file` in place of its `url`, and the first row that has it holds the content in `files`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from ..._providers.request.pairing import is_native_result
from ..._vocabulary.attachments import ATTACHMENTS
from ..._vocabulary.bills import Bill, load_bills, save_bills
from ..._vocabulary.blocks import Text, ToolCall
from ..._vocabulary.conversation import Entry, entry_from_dict
from ..._vocabulary.errors import SavedDataError, StreamfoldError, TruncatedStreamError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import INTERRUPTED, Message, ToolResult
from ..._vocabulary.response import Response, bills_of
from ..._vocabulary.saved import check_header, damaged, error_from_dict, optional, required
from ..._vocabulary.usage import COUNTS, Usage, load_usage, save_usage
from ..tools.approval import calls_of, last_turn
from ..tools.keeper import belongs_in_history
from .store import ROW_TYPE

VERSION = 1


class Cut(NamedTuple):
    """What the requests leave out."""

    #: The number of exchanges, from the oldest.
    left_out: int = 0
    summary: str = ""
    #: For each result of the first exchange that is sent, the characters that it keeps, or `None` for all.
    lengths: tuple[int | None, ...] = ()

    def step(self) -> Json:
        return {"step": "cut", **self._asdict(), "lengths": list(self.lengths)}


class Exchange:
    """A question and all that follows it. Only the first of a seeded chat may lack the question."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        #: The host would not take the question, so it is not sent along with later ones.
        self.refused = False
        # These are for the calls of its last turn.
        self.waiting: list[str] = []
        self.decisions: dict[str, bool | str] = {}
        #: One of their results came from a tool with `ends_run`, so the model is not asked about them.
        self.has_ended = False
        #: How many entries its latest run found and will not replace, and the error that ended that run.
        self.before_run = 0
        self.failure: StreamfoldError | None = None


def is_question(entry: Entry) -> bool:
    return (
        isinstance(entry, Message) and entry.role == "user" and not any(map(is_native_result, entry.content))
    )


def is_instruction(entry: Entry) -> bool:
    return isinstance(entry, Message) and entry.role in ("system", "developer")


def is_short_of_its_end(entry: Entry) -> bool:
    return isinstance(entry, Response) and (entry.partial or entry.finish_reason in (None, "length"))


def unfinished_answer(entries: Sequence[Entry]) -> Response | None:
    """The answer that the next turn replaces. One with a whole call stays, and its call is never run."""
    last = entries[-1] if entries else None
    return last if isinstance(last, Response) and is_short_of_its_end(last) and not last.tool_calls else None


def without_unfinished(entries: list[Entry]) -> list[Entry]:
    return entries[:-1] if unfinished_answer(entries) else entries


def billed(response: Response, earlier: Response | None = None) -> Json:
    """The members of a step that say what it cost. `response` counts the answer that it continues too."""
    usage, before = response.billed_usage, earlier.billed_usage if earlier else None
    if usage and before:
        cost = None if usage.cost is None or before.cost is None else usage.cost - before.cost
        usage = Usage(*(getattr(usage, name) - getattr(before, name) for name in COUNTS), cost=cost)
    if bills := response._bills[len(bills_of(earlier)) if earlier else 0 :]:
        return {"billed": origin_of(response, usage) | {"bills": save_bills(bills)}}
    return {"billed": origin_of(response, usage)} if usage and (usage.total_tokens or usage.cost) else {}


def origin_of(response: Response, usage: Usage | None) -> Json:
    saved = usage and save_usage(attrs.evolve(usage, raw=None))
    return {"host": response.host, "model": response.model, "usage": saved}


def _load_origin(saved: Json) -> Response:
    usage = optional(saved, "usage", dict)
    host, model = optional(saved, "host", str), optional(saved, "model", str)
    return Response(
        usage=load_usage(usage) if usage else None, host=host, model=model, bills=load_bills(saved)
    )


def bill_of(row: Json) -> Response | None:
    """A response with no content, which has the row's usage, host, model and bills."""
    saved = optional(row, "billed", dict)
    return _load_origin(saved) if saved else None


def step_for(entry: Entry, earlier: Response | None = None) -> Json:
    if isinstance(entry, Response):
        return {"step": "turn", "messages": [entry], **billed(entry, earlier)}
    return {"step": "result" if isinstance(entry, ToolResult) else "question", "messages": [entry]}


def ending(ends_run: bool) -> Json:
    """The member of a `result` or a `seed` that lets a reader who has no tools know that the run is over."""
    return {"ends_run": True} if ends_run else {}


class History:
    """The rows up to `position`, folded. One thread at a time has it."""

    def __init__(self) -> None:
        self.position: Any = None
        self.rows = 0
        self.exchanges: list[Exchange] = []
        #: Each cut replaces the one before, which an undo may bring back.
        self.cuts = [Cut()]
        #: The system messages of a seed, with the number of their exchange. They are never left out.
        self.instructions: list[tuple[int, Entry]] = []
        #: With those of undone exchanges, for which a decision may still arrive.
        self.call_ids: set[str] = set()
        #: What the senders of questions called them, so that a repeat is known.
        self.tokens: set[str] = set()
        #: What the last turn and its prompt take up, if the host said so and no cut or undo has followed.
        self.reported_tokens: int | None = None
        #: The `begin` row of a run that has no `end`, and whether its writer was alive when it was read.
        self.run: Json | None = None
        self.is_live = False
        #: The calls that have a mark and no result, by id.
        self.started: dict[str, ToolCall] = {}
        #: The turn in flight: its text, and its `origin_of`.
        self.pieces: list[str] = []
        self.origin: Json | None = None
        self._bills: list[Response] = []
        self._files: dict[str, str] = {}

    @property
    def last(self) -> Exchange:
        return self.exchanges[-1] if self.exchanges else Exchange()

    @property
    def cut(self) -> Cut:
        """After an undo, a summary that takes in the last exchange waits for the next question."""
        return next((cut for cut in reversed(self.cuts) if cut.left_out < len(self.exchanges)), Cut())

    def open_calls(self) -> list[ToolCall]:
        return [call for call in last_turn(self.last.entries)[1] if call.id not in self.started]

    def pending(self) -> list[ToolCall]:
        waiting = set(self.last.waiting) - self.last.decisions.keys()
        return [call for call in self.open_calls() if call.id in waiting]

    def messages(self) -> list[Entry]:
        return self._with(self._loose_ends(is_live=self.is_live))

    def last_entries(self) -> list[Entry]:
        """The end of `messages` that belongs to the last exchange."""
        return self._last_with(self._loose_ends(is_live=self.is_live))

    def bills(self) -> list[Response]:
        return [*self._bills, self._turn_in_flight(self.origin)] if self.origin else self._bills

    def _turn_in_flight(self, origin: Json) -> Response:
        """The host has not counted its text yet, and never will if its writer is dead."""
        turn, text, rejected = _load_origin(origin), "".join(self.pieces), bill_of(origin)
        own = Bill(turn.host, turn.model, turn.usage or Usage(), is_estimate=True).with_uncounted(0, text)
        bills = (*(rejected._bills if rejected else ()), own)
        usage = rejected.usage if rejected else None
        return attrs.evolve(turn, blocks=(Text(text),), billed_usage=usage, bills=bills)

    def _with(self, loose_ends: Iterable[Entry]) -> list[Entry]:
        earlier = [entry for exchange in self.exchanges[:-1] for entry in exchange.entries]
        return earlier + self._last_with(loose_ends)

    def _last_with(self, loose_ends: Iterable[Entry]) -> list[Entry]:
        last = list(self.last.entries)
        for entry in loose_ends:
            _place(entry, last)
        return last

    def _loose_ends(self, *, is_live: bool) -> Iterator[Entry]:
        """What a run that has no `end` was in the middle of."""
        if self.origin:
            turn = self._turn_in_flight(self.origin)
            error = TruncatedStreamError("the process that was writing the answer died", host=turn.host)
            yield turn if is_live else attrs.evolve(turn, finish_reason="interrupted", error=error)
        if not is_live:
            yield from (ToolResult(call, INTERRUPTED, True) for call in self.started.values())

    def steps_to_end_a_dead_run(self) -> list[Json]:
        return [*map(step_for, self._loose_ends(is_live=False)), {"step": "end"}]

    def steps_for_a_copy(self) -> list[Json]:
        if not self.exchanges:
            return []
        refused = [number for number, exchange in enumerate(self.exchanges) if exchange.refused]
        seed = {"step": "seed", "messages": self._with(self._loose_ends(is_live=False)), "refused": refused}
        seed |= ending(self.last.has_ended)
        # Decisions stay behind, or the copy would run a tool that was approved only once.
        waiting = [{"step": "waiting", "calls": self.last.waiting}] if self.last.waiting else []
        return [seed, *(cut.step() for cut in self.cuts[1:]), *waiting]

    def rows_for(self, steps: Iterable[Json]) -> list[Json]:
        """The rows that come next. An attachment's content is in the first row that has it."""
        rows = []
        added: set[str] = set()
        for number, step in enumerate(steps, self.rows + 1):
            row = {"type": ROW_TYPE, "version": VERSION, "n": number, **step}
            if "messages" in step:
                row["messages"] = [entry.to_dict() for entry in step["messages"]]
                for saved in row["messages"]:
                    entry_from_dict(saved)  # a row that cannot be read would end the chat
                for part in _attachments(row["messages"]):
                    if part["url"].startswith("data:"):
                        content = part.pop("url")
                        name = part["file"] = hashlib.sha256(content.encode(errors="replace")).hexdigest()
                        if name not in self._files and name not in added:
                            added.add(name)
                            row.setdefault("files", {})[name] = content
            rows.append(row)
        return rows

    def add(self, row: Any) -> None:
        if not isinstance(row, dict) or row.get("type") != ROW_TYPE:
            is_dumped = isinstance(row, dict) and row.get("type") == "conversation"
            advice = ", and dumps() wrote it: give a new chat messages=loads(text)" if is_dumped else ""
            raise SavedDataError(f"it is not a row of a chat{advice}")
        check_header(row, ROW_TYPE, newest=VERSION)
        self.rows += 1
        if required(row, "n", int) != self.rows:
            raise damaged(f"row {self.rows} should come here, and this is row {row['n']}")
        self._files.update(optional(row, "files", dict) or {})
        if bill := bill_of(row):
            self._bills.append(bill)
        step = required(row, "step", str)
        if not self.exchanges and step not in ("seed", "question", "begin", "end"):
            raise damaged(f"the step {step!r} comes before any message")
        self._take_step(step, row)
        if step in ("text", "turn", "started"):  # a later run has got further than the one that failed
            self.last.failure = None
        if optional(row, "ends_run", bool):
            self.last.has_ended = True

    def _take_step(self, step: str, row: Json) -> None:
        match step:
            case "seed" | "question":
                for entry in self._entries(row):
                    self._add_given(entry)
                if token := optional(row, "token", str):
                    self.tokens.add(token)
                refused = optional(row, "refused", list) or ()
                for number, exchange in enumerate(self.exchanges if refused else ()):
                    exchange.refused = number in refused
            case "begin":
                self.run = {name: required(row, name, kind) for name, kind in _OWNER.items()}
                self.last.before_run = len(without_unfinished(self.last.entries))
            case "text":
                self.origin = optional(row, "origin", dict) or self.origin
                _load_origin(self.origin or required(row, "origin", dict))
                bill_of(self.origin or {})
                if optional(row, "anew", bool):
                    self.pieces = []
                self.pieces.append(required(row, "text", str))
            case "turn":
                self._add_turn(self._only_entry(row, Response))
            case "waiting":
                self.last.waiting = [str(call_id) for call_id in required(row, "calls", list)]
            case "decided":
                self.last.decisions.update(required(row, "decisions", dict))
            case "started":
                call = self._call_of_the_last_turn(required(row, "call", str))
                self.started[call.id] = call
            case "result":
                result = self._only_entry(row, ToolResult)
                self.started.pop(self._call_of_the_last_turn(result.call.id).id, None)
                _place(result, self.last.entries)
            case "refused":
                self.last.refused = True
            case "cut":
                self._add_cut(row)
            case "uncut":
                del self.cuts[1 + max(0, required(row, "keep", int)) :]
            case "undo":
                self._undo()
            case "end":
                self.run, self.started = None, {}
                error = optional(row, "error", dict)
                self.last.failure = error_from_dict(error) if error else None
            case "spent":
                pass
            case _:
                raise damaged(f"there is no step {step!r}")

    def _entries(self, row: Json) -> Iterator[Entry]:
        for saved in required(row, "messages", list):
            if isinstance(saved, dict) and isinstance(parts := saved.get("content"), list):
                saved = {**saved, "content": [self._with_content(part) for part in parts]}
            yield entry_from_dict(saved)

    def _with_content(self, part: Any) -> Any:
        name = optional(part, "file", str)
        return part if name is None else {**part, "url": required(self._files, name, str)}

    def _only_entry(self, row: Json, kind: type) -> Any:
        entries = list(self._entries(row))
        if len(entries) != 1 or not isinstance(entries[0], kind):
            raise damaged(f"the step {row['step']!r} should hold one {kind.__name__}")
        return entries[0]

    def _call_of_the_last_turn(self, call_id: str) -> ToolCall:
        for call in _last_calls(self.last.entries):
            if call.id == call_id:
                return call
        raise damaged(f"the last turn has no call with the id {call_id!r:.80}")

    def _add_given(self, entry: Entry) -> None:
        if is_question(entry) or not self.exchanges:
            self.exchanges.append(Exchange())
        if is_instruction(entry):
            self.instructions.append((len(self.exchanges) - 1, entry))
        self.call_ids.update(call.id for call in calls_of(entry))
        self.last.entries.append(entry)

    def _add_turn(self, turn: Response) -> None:
        self.pieces, self.origin = [], None
        if belongs_in_history(turn):
            _place(turn, self.last.entries)
            self.last.refused, self.last.waiting, self.last.decisions = False, [], {}
            self.last.has_ended = False
            self.call_ids.update(call.id for call in turn.tool_calls)
            self.reported_tokens = None
            if turn.usage and turn.usage.input_tokens:
                self.reported_tokens = turn.usage.total_tokens - turn.usage.reasoning_tokens

    def _add_cut(self, row: Json) -> None:
        lengths = tuple(required(row, "lengths", list))
        cut = Cut(required(row, "left_out", int), required(row, "summary", str), lengths)
        if not 0 <= cut.left_out <= len(self.exchanges) or not all(
            isinstance(n, int | None) for n in lengths
        ):
            raise damaged("the cut does not fit the chat")
        self.cuts.append(cut)
        self.reported_tokens = None

    def _undo(self) -> None:
        self.exchanges.pop()
        count = len(self.exchanges)
        self.instructions = [each for each in self.instructions if each[0] < count]
        # Of a cut that left only that exchange, just the summary is worth keeping, since it was paid for.
        kept = (
            cut for cut in self.cuts[1:] if cut.left_out < count or (cut.left_out == count and cut.summary)
        )
        self.cuts[1:] = [cut._replace(lengths=()) if cut.left_out == count else cut for cut in kept]
        self.reported_tokens = None


_OWNER = {"run": str, "machine": str, "process": int}


def _last_calls(entries: list[Entry]) -> Sequence[ToolCall]:
    turn, _ = last_turn(entries)
    return turn.tool_calls if turn else ()


def _place(entry: Entry, entries: list[Entry]) -> None:
    """Add a turn or a result to an exchange. Results keep the order of their calls."""
    if isinstance(entry, ToolResult):
        ids = [call.id for call in _last_calls(entries)]
        later, end = ids[ids.index(entry.call.id) + 1 :], len(entries)
        while isinstance(before := entries[end - 1], ToolResult) and before.call.id in later:
            end -= 1
        entries.insert(end, entry)
    elif isinstance(entry, Response) and belongs_in_history(entry):
        if unfinished_answer(entries):
            entries.pop()
        entries.append(entry)


def _attachments(messages: list[Json]) -> Iterator[Json]:
    contents = (saved["content"] for saved in messages if isinstance(saved.get("content"), list))
    return (part for parts in contents for part in parts if part["type"] in ATTACHMENTS)
