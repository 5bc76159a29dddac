"""uvicorn chat.asgi:application"""

import os

from django.core.asgi import get_asgi_application

from streamfold.django import cancel_on_disconnect

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "chat.settings")
application = cancel_on_disconnect(get_asgi_application())  # Django 4.2 does not notice a reader who has left
