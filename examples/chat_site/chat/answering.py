"""Starts, stops and saves answers. An answer goes on whether or not a browser is reading it."""

import logging
import uuid
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

import streamfold
from streamfold.django import Answers

from .models import Exchange
from .scripted import scripted_client

logger = logging.getLogger(__name__)

#: The time that a request may take between saving a question and starting its answer.
START_TIME = timedelta(seconds=10)

answers = Answers(settings.CHAT_ANSWERS)
if settings.CHAT_MODEL:
    client = streamfold.Client(settings.CHAT_MODEL, base_url=settings.CHAT_BASE_URL)
else:
    client = scripted_client()


def start(exchange):
    """Answer a live exchange in the background, or finish the part of an answer that it holds."""
    messages = []
    for earlier in Exchange.objects.filter(visitor=exchange.visitor, id__lt=exchange.id):
        messages += [earlier.question, earlier.response]
    partial = exchange.response if exchange.answer else None
    try:
        stream = client.stream([*messages, exchange.question], continue_from=partial)
        answers.start(str(exchange.key), stream, on_finish=lambda response: save(exchange, response))
    except streamfold.StreamfoldError as error:
        blocks = exchange.response.blocks
        save(exchange, streamfold.Response(blocks, finish_reason="error", error=error))


def start_again(exchange):
    """Continue an ended answer if it can be continued, and otherwise replace it."""
    answer = exchange.answer if exchange.can_continue else None
    unchanged = Exchange.objects.filter(key=exchange.key, live=False)
    changes = {"answer": answer, "key": uuid.uuid4(), "live": True, "started": timezone.now()}
    if unchanged.update(**changes):  # of two clicks, only the first finds the old key
        start(Exchange(id=exchange.id, visitor=exchange.visitor, question=exchange.question, **changes))


def stop(exchange):
    try:
        answers.stop(str(exchange.key))
    except streamfold.AnswerStoreError as error:
        logger.warning("an answer could not be stopped: %s", error)


def save(exchange, response):
    if response.error and response.finish_reason != "cancelled":
        logger.warning("an answer failed: %s", response.error)  # the visitor sees only its summary
    # An update, unlike Model.save(), cannot bring back an exchange that was deleted meanwhile.
    Exchange.objects.filter(key=exchange.key, live=True).update(answer=response.to_dict(), live=False)


def save_abandoned(visitor):
    """Save what had arrived of an answer whose process was killed before it could do so."""
    for exchange in Exchange.objects.filter(visitor=visitor, live=True):
        try:
            response = answers.snapshot(str(exchange.key))
        except streamfold.AnswerStoreError:
            return  # the answer itself may be going on, and is then saved as usual
        if response and response.done:
            save(exchange, response)
        elif response is None and timezone.now() > exchange.started + START_TIME:
            lost = streamfold.Response(finish_reason="interrupted")
            save(exchange, exchange.response if exchange.answer else lost)
