"""A whole chat site on the site's own database."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, cast, get_args

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ImproperlyConfigured, RequestDataTooBig, TooManyFilesSent
from django.db import connections, router, transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import get_object_or_404, render
from django.urls import URLPattern, path
from django.utils.cache import add_never_cache_headers
from django.utils.encoding import escape_uri_path
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_GET, require_POST, require_safe

from .._client.chat import BaseChat
from .._client.chat.history import History
from .._client.chat.log import Log
from .._engine.reporter import logger
from .._surfaces.web.event_stream import ProtocolName
from .._vocabulary.errors import AnswerInProgressError, AnswerStoreError, SavedDataError
from .._vocabulary.response import Response
from ._answers import Answers
from ._answers.store import Head
from ._posts import Plan, RefusedError, read_decisions, read_question, too_large
from ._response import stream_response
from ._transcript import describe
from .models import Conversation

__all__ = ["ChatViews"]

_VISITOR, _LAST_VISIT = "streamfold_visitor", "streamfold_last_visit"
#: The page shows this many exchanges and conversations, unless its URL has `?all`.
_PAGE_LENGTH = 50
_FORM_OVERHEAD = 64 * 1024
#: Seconds for which a post waits to see whether the one just ahead of it was the same.
_TWIN_WAIT = 1.0
_BUSY = "Wait for the last answer, or stop it."


class ChatViews:
    """A chat site: subclass it with a `get_chat`, and `include` its `urls()`.

    Each request gets a new instance.

    Attributes:
        allow_anonymous: Let in visitors who are not logged in, known by Django's session.
        answers: Where live answers are kept. By default, in the default database.
        section: Give each its own if a site has several, so that they keep their conversations apart.
        template_name: The page's template.
        max_message_length: The most characters in a message.
        max_files: The most files in a message. 0 turns attachments off.
        max_upload_size: The most bytes in the files of a message, together.
    """

    allow_anonymous = False
    answers = Answers(database="default")
    section = ""
    template_name = "streamfold/chat.html"
    max_message_length = 50_000
    max_files = 5
    max_upload_size = 10 * 1024 * 1024

    @classmethod
    def urls(cls) -> tuple[list[URLPattern], str]:
        """The routes.

        Returns:
            The argument for `include`. Its namespace is the class's name in lower case, so
            `reverse("support:chat", args=[conversation.pk])` is a conversation's page.
        """
        routes: list[tuple[str, str, Any, Callable[..., HttpResponseBase]]] = [
            ("", "index", require_safe, cls._page),
            ("new/", "new", require_POST, cls._new),
            ("<uuid:conversation_id>/", "chat", require_safe, cls._page),
            ("<uuid:conversation_id>/send/", "send", require_POST, cls._send),
            ("<uuid:conversation_id>/events/", "events", require_GET, cls._events),
            ("<uuid:conversation_id>/stop/", "stop", require_POST, cls._stop),
            ("<uuid:conversation_id>/proceed/", "proceed", require_POST, cls._proceed),
            ("<uuid:conversation_id>/delete/", "delete", require_POST, cls._delete),
        ]
        patterns = [path(route, only(cls._view(method)), name=name) for route, name, only, method in routes]
        return patterns, cls.__name__.lower()

    def get_chat(self, conversation: Conversation) -> BaseChat[Any]:
        """Make the chat. A task calls it too, so it has no request.

        Args:
            conversation: The chat's store.

        Returns:
            `client.chat(conversation, ...)`, with the system prompt and the tools.
        """
        raise ImproperlyConfigured(
            f"{type(self).__name__} needs a get_chat(self, conversation) that returns client.chat(...)"
        )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Conversation]:
        """Say which conversations a visitor may use. Every route looks its own up here.

        Args:
            request: From a visitor who is logged in, unless `allow_anonymous` is set.

        Returns:
            By default, the visitor's own in this `section`.
        """
        in_section = _conversations().filter(section=self.section)
        if user := _user(request):
            return in_section.filter(owner=user)
        visitor = request.session.get(_VISITOR)
        return in_section.filter(owner=None, visitor=visitor) if visitor else in_section.none()

    def start_answer(self, conversation_id: str, ticket: str) -> None:
        """Answer in the background. Override it to hand both arguments to a task that calls `record_answer`.

        Args:
            conversation_id: The conversation, which already holds the question or the decisions.
            ticket: From `Answers.reserve`. A task that comes twice, or after Stop, sends nothing.
        """
        self._answer(self.answers.start, conversation_id, ticket)

    def record_answer(self, conversation_id: str, ticket: str) -> None:
        """Answer in a task, and return when the answer has ended.

        Args:
            conversation_id, ticket: As `start_answer` got them.
        """
        self._answer(self.answers.record, conversation_id, ticket)

    def _answer(self, produce: Callable[..., object], conversation_id: str, ticket: str) -> None:
        key = _key(conversation_id)
        try:
            # It may have been deleted while the task was in its queue.
            if conversation := _conversations().filter(pk=conversation_id).first():
                run = self._open_chat(conversation).proceed()
                produce(key, run, ticket=ticket, on_finish=partial(_log_failure, conversation_id))
        except BaseException:
            self._release(key, ticket)
            raise

    def _open_chat(self, conversation: Conversation) -> BaseChat[Any]:
        chat = self.get_chat(conversation)
        if not isinstance(chat, BaseChat) or chat._log.store.name != conversation._chat_store().name:
            raise ImproperlyConfigured(f"get_chat must return client.chat(conversation), not {chat!r:.80}")
        return chat

    def _release(self, key: str, ticket: str) -> None:
        with suppress(AnswerStoreError):  # then the reservation runs out by itself
            self.answers._release(key, ticket)

    @classmethod
    def _view(cls, method: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
        @csrf_protect
        def admitted(request: HttpRequest, /, pk: uuid.UUID | None) -> HttpResponseBase:
            _remember_visitor(request)
            views = cls()
            return method(views, request, pk and get_object_or_404(views.get_queryset(request), pk=pk))

        # The middleware's own CSRF check would read all of an upload before its size is known.
        @csrf_exempt
        def view(request: HttpRequest, /, **arguments: Any) -> HttpResponseBase:
            try:
                if not (cls.allow_anonymous or _user(request)):
                    if method is cls._page:
                        return redirect_to_login(request.get_full_path())
                    raise RefusedError("Log in to go on.", status=403)
                cls._check_size(request)
                return admitted(request, arguments.get("conversation_id"))
            except RefusedError as refusal:
                return _plain(str(refusal), refusal.status)
            except AnswerInProgressError:
                return _plain(_BUSY, 409)
            except (AnswerStoreError, SavedDataError) as error:
                logger.warning("%s", error)
                return _plain(error.summary, 503)

        cast(Any, view).login_required = False  # for `LoginRequiredMiddleware`, since the view decides
        # An answer's threads and tasks must see at once what the view has stored.
        for alias in settings.DATABASES:
            view = transaction.non_atomic_requests(alias)(view)
        return view

    @classmethod
    def _check_size(cls, request: HttpRequest) -> None:
        if request.method != "POST":
            return
        length = request.META.get("CONTENT_LENGTH", "")
        # A character takes up to four bytes, and each of them three in a form.
        longest = cls.max_upload_size + 12 * cls.max_message_length + _FORM_OVERHEAD
        if str(length).isdecimal() and int(length) > longest:
            raise too_large(cls.max_upload_size)
        try:
            request.POST  # noqa: B018
        except (RequestDataTooBig, TooManyFilesSent):
            raise RefusedError("The message is too long, or has too many files.") from None

    def _page(self, request: HttpRequest, conversation: Conversation | None) -> HttpResponse:
        most = None if "all" in request.GET else _PAGE_LENGTH
        if conversation:
            with Log(conversation._chat_store()).read() as history:
                context = describe(history, self._live_answer(conversation), most=most)
        else:
            context = describe(History(), None, most=most)
        titled = self.get_queryset(request).exclude(title="")
        conversations = list(titled[: most and most + 1])
        context |= {
            "views": self,
            "root": _root(request, conversation),
            "conversation": conversation,
            "conversations": conversations[:most],
            "has_more_conversations": bool(most and len(conversations) > most),
        }
        response = render(request, self.template_name, context)
        add_never_cache_headers(response)
        return response

    def _live_answer(self, conversation: Conversation) -> Head | None:
        try:
            return self.answers._head(_key(conversation.pk))
        except AnswerStoreError as error:  # the page can still show what the conversation has
            logger.warning("%s", error)
            return None

    def _new(self, request: HttpRequest, _: None) -> HttpResponse:
        user = _user(request)
        visitor = "" if user else request.session.setdefault(_VISITOR, uuid.uuid4().hex)
        conversation = Conversation.objects.create(section=self.section, owner=user, visitor=visitor)
        return HttpResponseRedirect(f"{_root(request, None).removesuffix('new/')}{conversation.pk}/")

    def _send(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        chat = self._open_chat(conversation)
        plan = read_question(
            request,
            chat,
            most_characters=self.max_message_length,
            most_files=self.max_files,
            most_bytes=self.max_upload_size,
        )
        return self._carry_out(plan, chat._log, conversation)

    def _proceed(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        return self._carry_out(read_decisions(request), Log(conversation._chat_store()), conversation)

    def _carry_out(self, plan: Plan, log: Log, conversation: Conversation) -> HttpResponse:
        """The key is taken before anything is stored, so of two posts at once only one stores."""
        key = _key(conversation.pk)
        if ticket := self._reserve(key, plan, log):
            try:
                with log.read() as history:
                    if steps := plan(history):
                        log.append_between_runs(history, lambda: plan(history) or [])
                    elif history.is_live:
                        raise AnswerInProgressError(_BUSY)
                if steps is None:
                    self._release(key, ticket)
                else:
                    self.start_answer(str(conversation.pk), ticket)
            except BaseException:
                self._release(key, ticket)
                raise
        return HttpResponse(status=202)

    def _reserve(self, key: str, plan: Plan, log: Log) -> str | None:
        """`None` if there is nothing to do. A repeated post must not take the key from the first's answer."""
        deadline = time.monotonic() + _TWIN_WAIT
        has_ended_wait = False

        def has_work() -> bool:
            with log.read() as history:
                is_done, is_live = plan(history) is None, history.is_live
            if not is_done and (is_live or has_ended_wait):
                raise RefusedError(_BUSY, status=409)
            return not is_done

        while True:
            with suppress(AnswerInProgressError):
                return self.answers._reserve_if(key, has_work)
            has_ended_wait = time.monotonic() > deadline
            time.sleep(_TWIN_WAIT / 20)

    def _events(self, request: HttpRequest, conversation: Conversation) -> HttpResponseBase:
        protocol: Any = request.GET.get("protocol", "events")
        if protocol not in get_args(ProtocolName):
            raise RefusedError(f"The protocol must be one of {', '.join(get_args(ProtocolName))}.")
        response = stream_response(request, self.answers.follow(_key(conversation.pk)), protocol=protocol)
        # The request's connection would sit idle for as long as the answer lasts.
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()
        return response

    def _stop(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        return HttpResponse(status=204 if self.answers.stop(_key(conversation.pk)) else 202)

    def _delete(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        key = _key(conversation.pk)
        self.answers.stop(key)
        self.answers._delete(key)
        root = _root(request, conversation)
        conversation.delete()
        return HttpResponseRedirect(root)


def _conversations() -> QuerySet[Conversation]:
    """Never from a replica, which may lack one that was just made."""
    return Conversation.objects.using(router.db_for_write(Conversation))


def _key(conversation_id: object) -> str:
    return f"streamfold-conversation-{conversation_id}"


def _plain(text: str, status: int) -> HttpResponse:
    headers = {"X-Content-Type-Options": "nosniff"}
    return HttpResponse(text, "text/plain; charset=utf-8", status=status, headers=headers)


def _root(request: HttpRequest, conversation: Conversation | None) -> str:
    """The URL of `GET ./`, under whatever prefix the site has included it."""
    url = escape_uri_path(request.path)
    return url.rpartition(str(conversation.pk))[0] if conversation else url


def _user(request: HttpRequest) -> Any:
    user = getattr(request, "user", None)
    return user if user and user.is_authenticated else None


def _remember_visitor(request: HttpRequest) -> None:
    """Keep an anonymous visitor's session alive, and hand their conversations over when they log in."""
    if _VISITOR not in getattr(request, "session", ()):
        return
    if user := _user(request):
        visitor = request.session.pop(_VISITOR)
        Conversation.objects.filter(owner=None, visitor=visitor).update(owner=user, visitor="")
    elif request.session.get(_LAST_VISIT) != (today := date.today().isoformat()):
        request.session[_LAST_VISIT] = today  # Django counts a session's age from its last change


def _log_failure(conversation_id: str, response: Response) -> None:
    """The visitor sees only the error's summary."""
    if response.error and response.finish_reason != "cancelled":
        logger.warning("an answer in the conversation %s failed: %s", conversation_id, response.error)
