"""The tables of `Answers(database=)`. Only `database_store` uses them."""

from __future__ import annotations

from typing import ClassVar

from django.db import models


class LiveAnswer(models.Model):
    id = models.CharField(primary_key=True, max_length=24)
    #: SHA-256, since some databases index only short text, and compare it without regard to case.
    key_hash = models.CharField(max_length=64)
    #: NULL once a later answer has the key. A unique constraint allows any number of NULLs.
    is_latest = models.BooleanField(null=True, default=True)
    status = models.CharField(max_length=10)
    length = models.IntegerField(default=0)
    stop_requested = models.BooleanField(default=False)
    held_until = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        constraints: ClassVar = [
            models.UniqueConstraint(fields=["key_hash", "is_latest"], name="streamfold_liveanswer_key")
        ]


class LiveBatch(models.Model):
    answer = models.ForeignKey(LiveAnswer, models.CASCADE, db_index=False)
    last_event = models.IntegerField()
    data = models.TextField()

    class Meta:
        default_permissions = ()
        constraints: ClassVar = [
            models.UniqueConstraint(fields=["answer", "last_event"], name="streamfold_livebatch_position")
        ]
