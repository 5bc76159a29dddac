"""A conversation that keeps itself. The rest of this folder is imported with the first chat."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from os import PathLike
from typing import Any, Generic, Literal, Protocol, get_args

import attrs

from ..._vocabulary.attachments import Document, Image
from ..._vocabulary.bills import total_cost
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.conversation import Entry, Messages, SdkObject, check_messages
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.hints import Self, Unpack
from ..._vocabulary.messages import Message
from ..._vocabulary.prompt import Tool
from ..._vocabulary.response import Response, bills_of
from ..._vocabulary.usage import Usage, total_usage
from ..base import BaseClient, RunType
from ..options import BeforeTurn, CallOptions, OnToolError, positive, with_defaults
from ..stream import Run
from ..tools.definition import check_tools


class HasStore(Protocol):
    def _chat_store(self) -> Any:
        """A `Store`."""


StoreLike = str | PathLike[str] | HasStore | None
WhenFull = Literal["raise", "trim", "summarize"]
Question = str | Message | Mapping[str, Any] | SdkObject | Iterable[str | Image | Document]

_NOT_FOR_A_CHAT = {
    "continue_from": "chat.proceed() finishes the last answer",
    "decisions": "give them to chat.proceed()",
}
#: A run checks its options against a prompt at once, and a chat's is known only when the run is read.
_STAND_IN = Message("user", "Go on.")


class RunOptions(CallOptions, total=False):
    """The keywords of `Client.run`."""

    max_turns: int
    parallel_tools: int
    before_turn: BeforeTurn | None
    on_tool_error: OnToolError | None


def _check_question(message: Any) -> Message:
    is_parts = isinstance(message, list | tuple | Image | Document)
    entries = check_messages([Message("user", message) if is_parts else message])
    if not (isinstance(question := entries[0], Message) and question.role == "user" and question.content):
        raise ConfigError(f"a chat takes one message of the user's, not {message!r:.80}")
    return question


class BaseChat(Generic[RunType]):
    """What `Chat` and `AsyncChat` share."""

    def __init__(
        self,
        client: BaseClient[Any, RunType],
        store: StoreLike,
        when_full: WhenFull,
        max_input_tokens: int | None,
        options: Mapping[str, Any],
    ) -> None:
        """Use the client's `chat` to make one.

        Args:
            client: The client that it asks.
            store, when_full, max_input_tokens, options: As in `Client.chat`.
        """
        from .log import Log
        from .store import open_store

        if when_full not in get_args(WhenFull):
            raise ConfigError(f"when_full must be 'raise', 'trim' or 'summarize', not {when_full!r:.80}")
        if max_input_tokens is not None:
            positive("max_input_tokens", max_input_tokens)
        self._client, self._log = client, Log(open_store(store))
        self._when_full, self._max_input_tokens = when_full, max_input_tokens
        # Every run reads them, and an iterator can be read once.
        options = {name: list(each) if isinstance(each, Iterator) else each for name, each in options.items()}
        tools = options.get("tools")
        self._options = {**options, "tools": None if tools is None else check_tools(tools)}
        self._make_run(None, None, {})  # to check the options

    def _seeded(self, messages: Messages) -> Self:
        from ..tools.approval import last_results, last_turn
        from .history import ending

        if entries := check_messages(messages):
            # A run checks them, since a seed that cannot be sent would fail every message.
            self._client._make_run((*entries, _STAND_IN), None, None, tools=self._options["tools"])
            # An approval function is the caller's code, so only a run asks it.
            offered = self._client._make_spec((), {"tools": self._options["tools"]}).prompt.tools
            tools = [tool for tool in offered if isinstance(tool, Tool)]
            always_wait = {tool.name for tool in tools if tool.approval is True}
            calls = [call.id for call in last_turn(entries)[1] if call.name in always_wait]
            waiting = [{"step": "waiting", "calls": calls}] if calls else []
            final = {tool.name for tool in tools if tool.ends_run}
            has_ended = any(each.call.name in final and not each.is_error for each in last_results(entries))
            self._log.seed([{"step": "seed", "messages": entries, **ending(has_ended)}, *waiting])
        return self

    def stream(self, message: Question, **options: Unpack[RunOptions]) -> RunType:
        """Add a message and answer it. Nothing is stored or sent until the run is read.

        Args:
            message: The user's text, a list of text and attachments, a `Message` or an OpenAI-style dict.
            **options: The keywords of `run`. For this answer they win over the chat's, as over a client's.

        Returns:
            The run. Reading it raises `AnswerInProgressError` if the chat is in another, and
            `SavedDataError` if a step cannot be stored.

        Raises:
            ConfigError: An argument is wrong, or the host's format cannot express the message.
        """
        return self._make_run(_check_question(message), None, options)

    def proceed(
        self, decisions: Mapping[str, bool | str] | None = None, **options: Unpack[RunOptions]
    ) -> RunType:
        """Go on with no new message: run the calls that are open, and finish or ask for the answer.

        Args:
            decisions: For the calls in `pending`, by id: `True` to run one, and `False` or a reason to
                refuse it. One for a call that already has a result is ignored.
            **options: The keywords of `run`. For this answer they win over the chat's, as over a client's.

        Returns:
            A run, as from `stream`. It yields only what is new, and its result is the whole answer. With
            nothing to do it sends nothing, and its result is the last answer.

        Raises:
            ConfigError: An argument is wrong.
        """
        return self._make_run(None, decisions, options)

    def _make_run(
        self, question: Message | None, decisions: Mapping[str, bool | str] | None, own: Mapping[str, Any]
    ) -> RunType:
        from ..tools.approval import check_decisions
        from .keeper import ChatKeeper

        given = {name: each for name, each in own.items() if each is not None or name not in self._options}
        options = with_defaults(self._options, given)
        for name, advice in _NOT_FOR_A_CHAT.items():
            if options.pop(name, None) is not None:
                raise ConfigError(f"a chat takes no {name}=: {advice}")
        keeper = ChatKeeper(
            self._log, question, check_decisions(decisions), self._when_full, self._max_input_tokens
        )
        return self._client._make_run((question or _STAND_IN,), keeper, None, **options)

    @property
    def messages(self) -> list[Entry]:
        """The whole history as the store has it now, in a new list that `run` and `dumps` take."""
        with self._log.read() as history:
            return history.messages()

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for approval, as the store has them now. See `proceed`."""
        with self._log.read() as history:
            return history.pending()

    @property
    def billed_usage(self) -> Usage | None:
        """The sum of `billed_usage`, also for undone exchanges and summaries. `None` if there is none."""
        with self._log.read() as history:
            return total_usage(each.billed_usage for each in history.bills())

    def estimate_cost(self) -> Decimal | None:
        """Work out what the chat has cost. Each request is priced by its own model.

        Returns:
            US dollars, as from `Response.estimate_cost`. `None` if nothing was billed or a price is unknown.

        Raises:
            ConfigError: A list price is needed, and the `cost` extra is not installed.
        """
        with self._log.read() as history:
            bills = [bill for each in history.bills() for bill in bills_of(each)]
        return total_cost(bills)

    def _fork(self, store: StoreLike, client: BaseClient[Any, RunType] | None) -> Self:
        client = client or self._client
        if getattr(client, "_run_class", None) is not self._client._run_class:
            raise ConfigError(
                f"client must be of the class {type(self._client).__name__}, not {client!r:.80}"
            )
        copy = type(self)(client, store, self._when_full, self._max_input_tokens, self._options)
        with self._log.read() as history:
            steps = history.steps_for_a_copy()
        if not copy._log.seed(steps):
            raise ConfigError(f"{copy._log.store.name} is not empty, so it cannot take a fork")
        return copy

    def _repr_html_(self) -> str:
        from ..._rendering.page import transcript_html
        from .keeper import ChatKeeper

        # A stored answer has no schema, and one that misses the chat's must not look like a success.
        schema = self._client._make_spec((), {"schema": self._options.get("schema")}).schema
        with self._log.read() as history:
            entries = [
                attrs.evolve(each, schema=schema) if isinstance(each, Response) else each
                for each in history.messages()
            ]
            return transcript_html(entries, history.pending(), ChatKeeper.how_to_approve)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self._client.host.name}:{self._client.model}, {self._log.store.name}>"
        )


class Chat(BaseChat[Run]):
    """A conversation, from `Client.chat`. Its store is its only state, so any process can go on with it.

    It has one run at a time. A member that reads a damaged store raises `SavedDataError`.
    """

    def complete(self, message: Question, **options: Unpack[RunOptions]) -> Response:
        """Add a message and wait for all of its answer: `stream(...).result()`.

        Args:
            message, options: As in `stream`.

        Returns:
            The last turn. If calls wait for approval, it is the turn that made them.

        Raises:
            AnswerInProgressError: The chat is in another run. Nothing was stored or sent.
            SavedDataError: The store is damaged, or a step could not be stored. `response` has the answer.
            StreamfoldError: The run failed, as in `Run.result`.
        """
        return self.stream(message, **options).result()

    def undo(self) -> Message:
        """Take back the last question and all that followed it. What its tools did stays done.

        Returns:
            The question, so that `chat.stream(chat.undo())` asks again.

        Raises:
            AnswerInProgressError: The chat is in a run.
            ConfigError: There is no question to take back.
        """
        return self._log.undo()

    def fork(self, store: StoreLike = None, client: BaseClient[Any, Run] | None = None) -> Chat:
        """Make an independent copy, with the same options and nothing billed yet.

        Args:
            store: Where the copy lives, as in `Client.chat`. It must be empty.
            client: Another `Client` for the copy to ask.

        Returns:
            The copy.

        Raises:
            ConfigError: The store is not empty, or the client cannot take the chat's options.
        """
        return self._fork(store, client)
