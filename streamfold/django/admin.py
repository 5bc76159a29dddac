"""Transcripts in Django's admin, which cannot be edited there."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.contrib import admin
from django.db.models import F, Sum
from django.http import HttpRequest
from django.utils.html import format_html_join
from django.utils.safestring import mark_safe

from .._client.chat.history import History
from .._client.chat.log import Log
from .._rendering.page import transcript_html
from .._rendering.text import printable
from .._vocabulary.errors import SavedDataError, StreamCancelledError
from .models import Conversation, Entry

if TYPE_CHECKING:
    _Admin = admin.ModelAdmin[Conversation]
else:
    _Admin = admin.ModelAdmin


@admin.register(Conversation)
class ConversationAdmin(_Admin):
    list_display = ("__str__", "owner", "section", "updated_at")
    list_filter = ("section",)
    list_select_related = ("owner",)
    search_fields = ("title",)
    fields = readonly_fields = ("title", "owner", "created_at", "updated_at", "billed", "transcript")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Conversation | None = None) -> bool:
        return False

    def billed(self, conversation: Conversation) -> str:
        sums = Entry.objects.filter(conversation=conversation).aggregate(
            tokens=Sum(F("input_tokens") + F("output_tokens"), default=0), dollars=Sum("cost")
        )
        return f"{sums['tokens']:,} tokens" + ("" if sums["dollars"] is None else f", ${sums['dollars']:.4f}")

    def transcript(self, conversation: Conversation) -> str:
        try:
            with Log(conversation._chat_store()).read() as history:
                messages = transcript_html(history.messages(), history.pending(), whole=True)
                return mark_safe(messages + _failures_html(history))
        except SavedDataError as error:
            return str(error)


def _failures_html(history: History) -> str:
    """The messages lack a turn that failed before it showed anything."""
    failures = [
        (number, printable(str(exchange.failure)))
        for number, exchange in enumerate(history.exchanges, 1)
        if exchange.failure and not isinstance(exchange.failure, StreamCancelledError)
    ]
    return format_html_join("", "<p>The answer to question {} failed: {}</p>", failures)
