"""Each view finds its exchanges by visitor, so nobody can read or stop another's answer."""

import uuid
from contextlib import suppress

from django import forms
from django.conf import settings
from django.db import IntegrityError
from django.http import JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from streamfold.django import stream_response

from . import answering
from .models import Exchange
from .presenting import present

# A second defence, after the Markdown renderer: model text can run no script and load nothing.
CONTENT_POLICY = "default-src 'self'; img-src data:; style-src-attr 'unsafe-inline'; frame-ancestors 'none'"
LONGEST_QUESTION = 50_000


class QuestionForm(forms.Form):
    token = forms.UUIDField()
    question = forms.CharField(
        max_length=LONGEST_QUESTION,
        error_messages={
            "required": "The question is empty.",
            "max_length": f"A question can have at most {LONGEST_QUESTION:,} characters.",
        },
    )


def visitor_of(request):
    """On a site with accounts, use `request.user` instead."""
    return request.session.setdefault("visitor", uuid.uuid4().hex)


def conversation_of(request):
    visitor = visitor_of(request)
    answering.save_abandoned(visitor)
    return [present(exchange) for exchange in Exchange.objects.filter(visitor=visitor)]


@never_cache
def page(request):
    context = {"exchanges": conversation_of(request), "model": settings.CHAT_MODEL}
    response = render(request, "chat.html", context)
    response["Content-Security-Policy"] = CONTENT_POLICY
    return response


@never_cache
def exchanges(request, problem="", status=200):
    return JsonResponse({"exchanges": conversation_of(request), "problem": problem}, status=status)


@require_POST
def ask(request):
    visitor, form = visitor_of(request), QuestionForm(request.POST)
    if not form.is_valid():
        return exchanges(request, next(iter(form.errors.values()))[0], status=400)
    try:
        exchange = Exchange.objects.create(visitor=visitor, live=True, **form.cleaned_data)
    except IntegrityError:
        if not Exchange.objects.filter(visitor=visitor, token=form.cleaned_data["token"]).exists():
            return exchanges(request, "Wait for the last answer, or stop it.", status=409)
    else:
        answering.start(exchange)
    return exchanges(request)


def follow(request, key):
    get_object_or_404(Exchange, visitor=visitor_of(request), key=key)
    return stream_response(request, answering.answers.follow(str(key)))


@require_POST
def stop(request, key):
    if exchange := Exchange.objects.filter(visitor=visitor_of(request), key=key).first():
        answering.stop(exchange)
    return exchanges(request)


@require_POST
def go_on(request, key):
    last = Exchange.objects.filter(visitor=visitor_of(request)).last()
    if last and last.key == key:
        with suppress(IntegrityError):  # another tab has just asked a new question
            answering.start_again(last)
    return exchanges(request)


@require_POST
def clear(request):
    own = Exchange.objects.filter(visitor=visitor_of(request))
    for exchange in own.filter(live=True):
        answering.stop(exchange)
    own.delete()
    return redirect("/")
