"""Answers that outlive their request. `Answers` is the public interface to the stores."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from ..._client.stream import BaseStream
from ..._engine.reporter import logger
from ..._engine.threads import Flag, start_thread
from ..._pipeline.accumulator import final_response
from ..._surfaces.web.context import OnFinish, check_on_finish
from ..._vocabulary.errors import AnswerInProgressError, AnswerStoreError, ConfigError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.response import Response
from ..._vocabulary.saved import required
from .._view_context import close_connections
from .follower import Follower, Reader, never_begun, producer_gone, stopped_while_reserved
from .recording import Recording
from .records import accumulate, decode, encode_batch, encode_end
from .shutdown import STOP_WAIT, wait_for_job_cancels
from .store import LEASE, Head, Stage, Store, Update, new_answer_id
from .writer import Journal, Writer

_REDIS_SCHEMES = ("redis", "rediss", "unix")
_MAX_KEY_LENGTH = 500
_TICKET = re.compile("[0-9a-f]{24}")
_MAX_SECONDS = 10 * 365 * 86400
_RESERVATION = 60
_STOP_POLL_INTERVAL = 0.02
_TIME_TO_RENEW = 0.5


class Answers:
    """Answers that outlive their request, so that any worker can follow or stop them.

    Create one at import. It opens nothing until it is used, and is safe across threads and forks.
    It does not check who is asking: the view decides who may use a key.

    Args:
        location: The path of a SQLite file, for the workers of one machine, or a `redis://`,
            `rediss://` or `unix://` URL, for many machines.
        database: In place of `location`, the alias of a Django database, such as `"default"`. It needs
            `"streamfold.django"` in `INSTALLED_APPS`.
        keep: The seconds for which an answer can be followed after its end.

    Raises:
        ConfigError: An argument is wrong, or the `redis` extra is missing.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        database: str | None = None,
        keep: float = 3600,
    ) -> None:
        self._store = _open_store(location, database, _check_seconds("keep", keep))
        self._writer = Writer(self._store)
        self._reader = Reader(self._store)

    def start(
        self, key: str, stream: BaseStream, *, on_finish: OnFinish | None = None, ticket: str | None = None
    ) -> None:
        """Read a stream or run into the store, in the background. It replaces the key's finished answer.

        Args:
            key: Names the answer, such as `"chat-7"`.
            stream: An unread stream or run, from either client.
            on_finish: Gets the `Response` once, however the answer ends, before followers get `end`.
                It may use the ORM, and may be async. It is not called if a later answer has taken the key,
                as can happen to a process that was frozen.
            ticket: From `reserve`, to take over that reservation. If it was stopped or used, or the key
                has gone to a later answer, nothing is sent or stored and `on_finish` is not called.

        Raises:
            AnswerInProgressError: The key has a live or reserved answer. Nothing was sent.
            AnswerStoreError: The store cannot be reached. Nothing was sent.
            ConfigError: An argument is wrong.
            StreamConsumedError: The stream has been read.
        """
        if recording := self._begin(key, stream, on_finish, ticket, is_awaited=False):
            recording.begin(when_over=partial(_finish_on_a_thread, recording))

    def record(
        self, key: str, stream: BaseStream, *, on_finish: OnFinish | None = None, ticket: str | None = None
    ) -> Response:
        """Like `start`, but return only when the answer has ended.

        Args:
            key: Names the answer.
            stream: An unread stream or run, from either client.
            on_finish: As for `start`. It runs on the calling thread.
            ticket: As for `start`. Without one, it takes over whichever reservation the key has.

        Returns:
            The `Response`. A failure is in its `error` and is not raised. It is `cancelled` if the ticket
            was no longer valid.

        Raises:
            AnswerInProgressError: The key has a live answer. Nothing was sent.
            AnswerStoreError: The store cannot be reached. Nothing was sent.
            ConfigError: An argument is wrong.
            StreamConsumedError: The stream has been read.
        """
        recording = self._begin(key, stream, on_finish, ticket, is_awaited=True)
        if recording is None:
            return stream._state.snapshot()
        over = Flag()
        try:
            recording.begin(when_over=over.set)
            over.wait()
        except Exception as interruption:  # such as a task's time limit
            recording.crash = interruption
        except BaseException:  # such as the `SystemExit` with which a pool's process meets SIGTERM
            recording.journal.must_exit = True
            raise
        finally:
            try:
                response = recording.finish()
            finally:
                recording.journal.settled.wait(STOP_WAIT)
                if recording.journal.must_exit:
                    wait_for_job_cancels()
        if recording.crash:
            raise recording.crash
        return response

    def reserve(self, key: str, *, timeout: float = _RESERVATION) -> str:
        """Claim a key for an answer that begins later, such as in a task. Followers wait for it.

        Args:
            key: Names the answer.
            timeout: The seconds after which followers stop waiting and the key is free again.

        Returns:
            The `ticket` for `start` or `record`. It works once.

        Raises:
            AnswerInProgressError: The key has a live or reserved answer.
            AnswerStoreError: The store cannot be reached.
            ConfigError: An argument is wrong.
        """
        return self._claim(key, "reserved", _check_seconds("timeout", timeout), adopt=False).answer_id

    def follow(self, key: str) -> Follower:
        """The key's answer as a source for `stream_response`.

        The response has the events from the start, or after the request's `Last-Event-ID`, and then live.
        It is a 204 if there is no such answer or the reader has seen its end. If the producer dies or the
        store fails, it has a partial `end`. With `continue_from` it has only the new text.

        Args:
            key: Names the answer.

        Returns:
            The second argument for `stream_response`.

        Raises:
            ConfigError: The key is not valid.
        """
        try:
            return Follower(self._reader, key, self._head(key))
        except AnswerStoreError as error:
            logger.warning("cannot follow the key %r: %s", key, error)
            return Follower(self._reader, key, error)

    def stop(self, key: str) -> bool:
        """Stop the key's answer, from any worker, and wait up to 5 s for its `on_finish`.

        A reservation ends at once.

        Args:
            key: Names the answer.

        Returns:
            Whether the answer is over, so that the key is free. That is so too if there was none.

        Raises:
            AnswerStoreError: The store cannot be reached.
            ConfigError: The key is not valid.
        """
        for journal in self._writer.members():
            if journal.key == key:  # produced here, so it stops even if the store is down
                journal.stop()
        stopped = head = self._head(key)
        if stopped is None:
            return True
        if stopped.status != "ended":
            self._store.request_stop(key, stopped.answer_id)
        deadline = time.monotonic() + STOP_WAIT
        if stopped.status == "live" and not (stopped.held or stopped.stop_requested):
            time.sleep(_TIME_TO_RENEW)  # after an outage, its producer may be alive all the same
            head = self._head(key)
        while head and head.held and head.answer_id == stopped.answer_id:
            if time.monotonic() > deadline:
                return False
            time.sleep(_STOP_POLL_INTERVAL)
            head = self._head(key)
        return True

    def snapshot(self, key: str) -> Response | None:
        """The answer so far. For a run, that is its latest turn.

        Args:
            key: Names the answer.

        Returns:
            `None` if there is no such answer. The response is `done` once `on_finish` has run. If its
            producer died it is `partial`, and can go to `continue_from`.

        Raises:
            AnswerStoreError: The store cannot be reached.
            ConfigError: The key is not valid.
            SavedDataError: The stored answer is damaged, or was written by a newer streamfold.
        """
        head = self._head(key)
        if head is None:
            return None
        records: list[Json] = []
        if head.status == "ended" and head.length:
            records = self._read(head, after=head.length - 1)
        if records and records[-1]["event"]["type"] == "end":
            return Response.from_dict(required(records[-1], "saved", dict))
        accumulator = accumulate(self._read(head, after=0))
        if head.held:
            return accumulator.snapshot()
        return stopped_while_reserved(head) or attrs.evolve(
            final_response(accumulator), error=producer_gone()
        )

    def _reserve_if(self, key: str, is_wanted: Callable[[], bool]) -> str | None:
        """Like `reserve`, but only if the key was free for all the time that `is_wanted` took to say yes."""
        [before] = self._store.heads([_check_key(key)])
        if not is_wanted():
            return None
        if before and before.held:
            raise _in_progress(key)
        after = before.answer_id if before else ""
        return self._claim(key, "reserved", _RESERVATION, adopt=False, after=after).answer_id

    def _release(self, key: str, ticket: str) -> None:
        """Give up a reservation, unless it was stopped, used or replaced. Its followers get an end."""
        if self._store.redeem(_check_key(key), _check_ticket(ticket)):
            self._store.write([Update(key, ticket, 0, 1, encode_batch([encode_end(never_begun())]), True)])

    def _delete(self, key: str) -> None:
        """Remove the key's answers. One that is live stops with its producer's next write."""
        self._store.delete(_check_key(key), new_answer_id())

    def _begin(
        self,
        key: str,
        stream: BaseStream,
        on_finish: OnFinish | None,
        ticket: str | None,
        *,
        is_awaited: bool,
    ) -> Recording | None:
        if not isinstance(stream, BaseStream):
            kind = type(stream).__name__
            raise ConfigError(f"stream must come from client.stream() or client.run(), not be a {kind}")
        check_on_finish(on_finish)
        state = stream._state
        state.check_unclaimed()  # before the key is taken
        if ticket is None:
            head = self._claim(key, "live", LEASE, adopt=is_awaited)
            answer_id, is_stopped = head.answer_id, head.stop_requested
        elif self._store.redeem(_check_key(key), _check_ticket(ticket)):
            answer_id, is_stopped = ticket, False
        else:
            state.cancel()
            return None
        state.claim()
        if is_stopped:
            state.cancel()
        journal = Journal(key, answer_id, state.cancel, is_awaited=is_awaited)
        recording = Recording(state, journal, self._writer, on_finish)
        self._writer.add(journal)
        return recording

    def _claim(self, key: str, status: Stage, lease: float, *, adopt: bool, after: str | None = None) -> Head:
        head = self._store.claim(_check_key(key), new_answer_id(), status, lease, adopt=adopt, after=after)
        if head is None:
            raise _in_progress(key)
        return head

    def _head(self, key: str) -> Head | None:
        [head] = self._store.heads([_check_key(key)])
        is_deleted = head and head.status == "ended" and not head.length
        return None if is_deleted else head

    def _read(self, head: Head, *, after: int) -> list[Json]:
        records: list[Json] = []
        while (position := after + len(records)) < head.length:
            [batches] = self._store.read([(head.answer_id, position)])
            if not batches:
                break
            records += decode(batches, position)
        return records


def _in_progress(key: str) -> AnswerInProgressError:
    return AnswerInProgressError(f"the key {key!r} has an answer in progress: follow it or stop it")


def _finish_on_a_thread(recording: Recording) -> None:
    def finish() -> None:
        if crash := recording.crash:
            logger.error("the answer under the key %r failed", recording.journal.key, exc_info=crash)
        try:
            recording.finish()
        finally:
            close_connections()

    try:
        start_thread("streamfold-answer", finish)
    except RuntimeError:  # out of threads, or the interpreter is shutting down
        recording.finish()


def _open_store(location: Any, database: object, keep: float) -> Store:
    if (location is None) == (database is None):
        raise ConfigError('give either a location (a file\'s path or a Redis URL) or database="default"')
    if database is not None:
        if not isinstance(database, str) or "://" in database:  # a URL may hold a password
            raise ConfigError('database must be an alias in DATABASES, such as "default"')
        from .database_store import DatabaseStore

        return DatabaseStore(database, keep)
    text = os.fspath(location).strip() if isinstance(location, str | os.PathLike) else ""
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower() in _REDIS_SCHEMES:
        from .redis_store import RedisStore

        return RedisStore(f"{scheme.lower()}://{rest}", keep)
    if is_url or text in ("", ":memory:"):
        found = f"{scheme}://" if is_url else location  # the rest of a URL may hold a password
        raise ConfigError(
            f"location must be a file's path or a redis://, rediss:// or unix:// URL: {found!r}. "
            'For a Django database, write Answers(database="default")'
        )
    from .sqlite_store import SqliteStore

    return SqliteStore(Path(text).expanduser().absolute(), keep)


def _check_key(key: object) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= _MAX_KEY_LENGTH and key.isprintable()):
        raise ConfigError(f"a key must be a str of 1 to {_MAX_KEY_LENGTH} printable characters: {key!r:.80}")
    return key


def _check_ticket(ticket: object) -> str:
    if not (isinstance(ticket, str) and _TICKET.fullmatch(ticket)):
        raise ConfigError(f"ticket must be what reserve() returned: {ticket!r:.80}")
    return ticket


def _check_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= _MAX_SECONDS:
        raise ConfigError(f"{name} must be a positive number of seconds, up to ten years: {value!r}")
    return value
