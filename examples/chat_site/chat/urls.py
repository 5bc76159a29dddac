from django.conf import settings
from django.contrib.staticfiles.urls import staticfiles_urlpatterns
from django.urls import include, path

import streamfold
from streamfold.django.views import ChatViews

from .scripted import scripted_client

if settings.CHAT_MODEL:
    client = streamfold.Client(settings.CHAT_MODEL, base_url=settings.CHAT_BASE_URL)
else:
    client = scripted_client()


def refund(order: str, euros: float) -> str:
    """Pay an order back to the customer."""
    return f"Refunded {euros:.2f} euros for order {order}."


tools = [streamfold.make_tool(refund, approval=True)]


class Support(ChatViews):
    allow_anonymous = True

    def get_chat(self, conversation):
        return client.chat(conversation, system="Be brief.", tools=tools)


urlpatterns = [path("", include(Support.urls())), *staticfiles_urlpatterns()]
