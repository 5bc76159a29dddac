"""A chat in the site's database."""

from __future__ import annotations

import uuid
from typing import ClassVar

from django.conf import settings
from django.db import models

from ._answers import tables as tables  # Django finds an app's models through this module
from ._chat_store import DatabaseStore

__all__ = ["Conversation", "Entry"]


class Conversation(models.Model):
    """A store for `client.chat`, in a view, a task or a shell. Save it first.

    Attributes:
        id: A UUID.
        owner: A user, or `None`. Deleting the user deletes their conversations.
        visitor: For an anonymous owner, a random name that Django's session keeps.
        section: Keeps apart the conversations of two `ChatViews` on one site.
        title: If it is blank, the first question fills it.
        created_at: When it was made.
        updated_at: When it last got a question, or was saved.
        entries: Its `Entry` rows.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="streamfold_conversations",
    )
    visitor = models.CharField(max_length=32, blank=True, db_index=True, editable=False)
    section = models.CharField(max_length=100, blank=True)
    title = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ("-updated_at",)

    def __str__(self) -> str:
        return self.title or "New chat"

    def _chat_store(self) -> DatabaseStore:
        return DatabaseStore(self, Entry)


class Entry(models.Model):
    """One row of a conversation's log. Read these to bill, and leave the writing to the chat.

    Attributes:
        conversation: Whose it is.
        number: Its place in the log, from 1.
        step: What it records, such as "question" or "turn".
        data: The row as JSON, the same as a line of a chat file.
        host, model: Who billed for it, or blank.
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens: As in `Usage`.
            Their sums are the chat's `billed_usage`.
        cost: US dollars, as from `estimate_cost`. `None` if nothing was billed or the price is unknown.
        created_at: When it was stored.
    """

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="entries", db_index=False)
    number = models.PositiveIntegerField()
    step = models.CharField(max_length=20)
    # Not a JSONField: Postgres refuses NUL and NaN in one, and hosts send both.
    data = models.TextField()
    host = models.TextField(blank=True)
    model = models.TextField(blank=True)
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cache_read_tokens = models.BigIntegerField(default=0)
    cache_write_tokens = models.BigIntegerField(default=0)
    reasoning_tokens = models.BigIntegerField(default=0)
    cost = models.DecimalField(max_digits=20, decimal_places=10, null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    #: When its writer was last heard from, by the database's clock, which all the machines share.
    renewed_at = models.DateTimeField(editable=False)

    class Meta:
        verbose_name_plural = "entries"
        # It is what keeps two writers apart.
        constraints: ClassVar = [
            models.UniqueConstraint(fields=["conversation", "number"], name="streamfold_entry_number")
        ]

    def __str__(self) -> str:
        return f"{self.number}: {self.step}"
