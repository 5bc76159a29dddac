from django.apps import AppConfig


class ChatConfig(AppConfig):
    name = "chat"

    def ready(self):
        # Makes the client, so that a wrong model name or a missing key stops the site at its start.
        from . import answering  # noqa: F401
