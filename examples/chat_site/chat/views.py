from django.conf import settings
from django.http import HttpResponseBadRequest
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

import streamfold
from streamfold.django import stream_response

from .models import Exchange
from .scripted import scripted_client

if settings.CHAT_MODEL:
    client = streamfold.Client(settings.CHAT_MODEL, base_url=settings.CHAT_BASE_URL)
else:
    client = scripted_client()


def visitor_of(request):
    if not request.session.exists(request.session.session_key):
        request.session["seen"] = True
        request.session.save()
    return request.session.session_key


def page(request):
    exchanges = Exchange.objects.filter(visitor=visitor_of(request))
    return render(request, "chat.html", {"exchanges": exchanges, "model": settings.CHAT_MODEL})


@require_POST
def ask(request):
    visitor, question = visitor_of(request), request.POST.get("question", "").strip()
    if not question:
        return HttpResponseBadRequest("The question is empty.")
    history = [
        turn for old in Exchange.objects.filter(visitor=visitor) for turn in (old.question, old.response)
    ]

    def save(response):
        Exchange.objects.create(visitor=visitor, question=question, answer=response.to_dict())

    return stream_response(request, client.stream([*history, question]), on_finish=save, heartbeat=1)


@require_POST
def clear(request):
    Exchange.objects.filter(visitor=visitor_of(request)).delete()
    return redirect("/")
