"""The model that the Django page describes."""

from django.db import models

import streamfold


class Chat(models.Model):
    owner = models.ForeignKey("auth.User", models.CASCADE)
    messages = models.TextField(default=streamfold.dumps([]))

    class Meta:
        app_label = "myapp"
