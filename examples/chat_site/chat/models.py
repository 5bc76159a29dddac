import uuid

from django.db import models
from django.utils import timezone

import streamfold


class Exchange(models.Model):
    """A question, saved when it is asked, and its answer, saved when that ends."""

    visitor = models.CharField(max_length=40, db_index=True)
    #: Chosen by the browser, so that a question that is posted twice is asked once.
    token = models.UUIDField(default=uuid.uuid4, unique=True)
    question = models.TextField()
    answer = models.JSONField(null=True)
    #: The answer's key in the store. Continue and Try again each take a new one.
    key = models.UUIDField(default=uuid.uuid4, unique=True)
    live = models.BooleanField(default=False)
    started = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["visitor"], condition=models.Q(live=True), name="one_live_answer")
        ]

    @property
    def response(self):
        """The saved answer, which is empty until there is one."""
        return streamfold.Response.from_dict(self.answer) if self.answer else streamfold.Response()

    @property
    def can_continue(self):
        """Whether the answer broke off in its text. A refusal or a server-side tool cannot be continued."""
        response = self.response
        broke_off = response.partial or response.finish_reason == "length"
        is_prose = all(block.type in ("text", "reasoning") for block in response.blocks)
        return broke_off and is_prose and bool(response.text.strip())
