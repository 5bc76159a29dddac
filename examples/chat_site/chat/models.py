from django.db import models

import streamfold


class Exchange(models.Model):
    """A question, and whatever arrived of its answer."""

    visitor = models.CharField(max_length=40, db_index=True)
    question = models.TextField()
    answer = models.JSONField()

    class Meta:
        ordering = ["id"]

    @property
    def response(self):
        return streamfold.Response.from_dict(self.answer)
