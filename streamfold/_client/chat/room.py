"""What a request holds of a chat, and how to make that smaller.

Sizes are in characters. There is no tokenizer, so a count that the host reported says how many of them fit.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from ..._providers.request.pairing import is_native_result
from ..._rendering.text import call_text, shortened
from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Text, ToolCall
from ..._vocabulary.conversation import Entry
from ..._vocabulary.messages import Message, ToolResult
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.size import CHARACTERS_A_TOKEN, parts_of, size_of
from .history import Cut, History, is_instruction, is_question

#: The share of the context that a summary may take, and the most tokens in any.
SUMMARY_SHARE, _LONGEST_SUMMARY = 1 / 8, 4096
_SHORTEST_RESULT = 200
_LONGEST_RESULT_TO_SUM_UP = 2000
_SUMMARY_LEAD = "A summary of our conversation so far:"
_ASK_FOR_A_SUMMARY = (
    "Summarize the conversation above in at most {words} words, for an assistant that must go on with it "
    "and cannot see it. Keep the names, numbers, facts, decisions and open tasks, and what the tools did. "
    "Write only the summary."
)


def _exchanges_sent(history: History, cut: Cut) -> Iterator[tuple[int, list[Entry]]]:
    for number in range(cut.left_out, len(history.exchanges)):
        exchange = history.exchanges[number]
        if exchange is history.last or not exchange.refused:
            lengths = iter(cut.lengths if number == cut.left_out else ())
            yield (
                number,
                [
                    _shorten(entry, next(lengths, None)) if isinstance(entry, ToolResult) else entry
                    for entry in exchange.entries
                ],
            )


def _shorten(result: ToolResult, length: int | None) -> ToolResult:
    if length is None:
        return result
    note = "[The rest of this result is left out, to fit the context.]"
    return attrs.evolve(result, content=f"{result.text[:length]}\n{note}")


def entries_to_send(history: History) -> list[Entry]:
    cut = history.cut
    entries = [entry for _, exchange in _exchanges_sent(history, cut) for entry in exchange]
    if cut.summary and entries and isinstance(first := entries[0], Message):
        # In the user's turn, since what the model and its tools wrote must not speak as the system.
        lead = Text(f"{_SUMMARY_LEAD}\n{cut.summary}\n\n")
        entries[0] = attrs.evolve(first, content=(lead, *first.content))
    return [entry for number, entry in history.instructions if number < cut.left_out] + entries


def deeper_cut(history: History, room: float) -> Cut:
    """The cut that leaves `room` for the exchanges, or comes as close as it can."""
    cut, last = history.cut, len(history.exchanges) - 1
    sizes = [(number, size_of(entries)) for number, entries in _exchanges_sent(history, cut)]
    excess, left_out = sum(size for _, size in sizes) - room, cut.left_out
    for number, size in sizes[:-1]:
        if excess > 0:
            excess, left_out = excess - size, number + 1
    if excess <= 0:
        return cut if left_out == cut.left_out else Cut(left_out, cut.summary)
    before = cut.lengths if cut.left_out == last else ()
    entries = history.last.entries
    read = max((n for n, entry in enumerate(entries) if not isinstance(entry, ToolResult)), default=0)
    # The results that the model has not read yet go last, in a cut of their own.
    lengths = _shorter(entries[:read], before, excess)
    if lengths == before and len(sizes) == 1:
        lengths = _shorter(entries, before, excess)
    return cut if lengths == before and len(sizes) == 1 else Cut(last, cut.summary, lengths)


def _shorter(entries: list[Entry], before: tuple[int | None, ...], excess: float) -> tuple[int | None, ...]:
    """The lengths after the oldest results have given up `excess`."""
    lengths = dict(enumerate(before))
    for number, result in enumerate(entry for entry in entries if isinstance(entry, ToolResult)):
        sent = _shorten(result, lengths.get(number))
        length = max(_SHORTEST_RESULT, int(len(sent.text) - excess) - _SHORTEST_RESULT)
        saved = size_of([sent]) - size_of([_shorten(result, length)])
        if excess > 0 and saved > 0:
            lengths[number], excess = length, excess - saved
    return tuple(map(lengths.get, range(max(lengths, default=-1) + 1)))


def texts_to_sum_up(history: History, end: int) -> Iterator[tuple[int, str]]:
    """Each exchange between the cut and `end` in which something was said, with its number."""
    for number in range(history.cut.left_out, end):
        exchange = history.exchanges[number]
        text = "\n".join(line for entry in exchange.entries for line in _lines(entry))
        if text and not exchange.refused:
            yield number, text


def summary_prompt(
    history: History, end: int, room: int, capacity: float, prompt: Prompt
) -> tuple[Prompt, int]:
    """Asks to sum up as many exchanges ahead of `end` as fit in `room`. Returns where they stop, too."""
    cut = history.cut
    texts = [f"{_SUMMARY_LEAD}\n{shortened(cut.summary, room // 2)}"] if cut.summary else []
    left, is_first = room - sum(map(len, texts)) - len(_ASK_FOR_A_SUMMARY), True
    for number, text in texts_to_sum_up(history, end):
        if len(text) > left and not is_first:
            end = number
            break
        texts.append(_without_middle(text, max(left, _SHORTEST_RESULT)))
        left, is_first = left - len(texts[-1]) - 2, False
    tokens = max(64, min(_LONGEST_SUMMARY, int(capacity * SUMMARY_SHARE / CHARACTERS_A_TOKEN)))
    question = Message("user", "\n\n".join([*texts, _ASK_FOR_A_SUMMARY.format(words=tokens // 2)]))
    return Prompt(
        messages=(question,),
        max_tokens=tokens,
        temperature=prompt.temperature,
        reasoning="none" if prompt.reasoning == "none" else None,
        extra_body=prompt.extra_body,
        extra_headers=prompt.extra_headers,
    ), end


def _lines(entry: Entry) -> Iterator[str]:
    if isinstance(entry, ToolResult):
        yield f"Result of {entry.call.name or 'the call'}: {shortened(entry.text, _LONGEST_RESULT_TO_SUM_UP)}"
    elif not is_instruction(entry):
        speaker = "User" if is_question(entry) else "Assistant"
        if entry.text:
            yield f"{speaker}: {entry.text}"
        for part in parts_of(entry):
            if isinstance(part, ToolCall):
                yield f"Assistant called {call_text(part)}"
            elif isinstance(part, Attachment):
                yield f"User attached: {part.title or part.filename or part.type}"
            elif is_native_result(part):
                yield f"Result of the call: {shortened(str(part.data), _LONGEST_RESULT_TO_SUM_UP)}"


def _without_middle(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}\n[...]\n{text[-(length // 2) :]}"
