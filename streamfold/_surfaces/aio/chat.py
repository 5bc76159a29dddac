"""A chat for asyncio code."""

from __future__ import annotations

import asyncio
from typing import Any

from ..._client.base import BaseClient
from ..._client.chat import BaseChat, Question, RunOptions, StoreLike
from ..._engine.threads import in_current_context
from ..._vocabulary.hints import Unpack
from ..._vocabulary.messages import Message
from ..._vocabulary.response import Response
from .stream import AsyncRun


class AsyncChat(BaseChat[AsyncRun]):
    """`Chat` for asyncio, from `AsyncClient.chat`. Its methods write to the store on another thread.

    So `complete`, `undo` and `fork` are awaited, and `stream` and `proceed` give an `AsyncRun`.
    `messages`, `pending`, `billed_usage` and `estimate_cost` are plain: they read only what is new.
    A seed, `chat(messages=...)`, is written on the caller's thread.
    """

    async def complete(self, message: Question, **options: Unpack[RunOptions]) -> Response:
        """Add a message and wait for all of its answer: `await stream(...).result()`.

        Args:
            message, options: As in `stream`.

        Returns:
            The last turn. If calls wait for approval, it is the turn that made them.

        Raises:
            AnswerInProgressError: The chat is in another run. Nothing was stored or sent.
            SavedDataError: The store is damaged, or a step could not be stored. `response` has the answer.
            StreamfoldError: The run failed, as in `AsyncRun.result`.
        """
        return await self.stream(message, **options).result()

    async def undo(self) -> Message:
        """Take back the last question and all that followed it. What its tools did stays done.

        Returns:
            The question, so that `chat.stream(await chat.undo())` asks again.

        Raises:
            AnswerInProgressError: The chat is in a run.
            ConfigError: There is no question to take back.
        """
        question: Message = await asyncio.to_thread(in_current_context(self._log.undo))
        return question

    async def fork(
        self, store: StoreLike = None, client: BaseClient[Any, AsyncRun] | None = None
    ) -> AsyncChat:
        """Make an independent copy, with the same options and nothing billed yet.

        Args:
            store: Where the copy lives, as in `AsyncClient.chat`. It must be empty.
            client: Another `AsyncClient` for the copy to ask.

        Returns:
            The copy.

        Raises:
            ConfigError: The store is not empty, or the client cannot take the chat's options.
        """
        copy: AsyncChat = await asyncio.to_thread(in_current_context(self._fork, store, client))
        return copy
