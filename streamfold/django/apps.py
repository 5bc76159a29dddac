"""The app that `"streamfold.django"` in `INSTALLED_APPS` stands for."""

from django.apps import AppConfig


class StreamfoldConfig(AppConfig):
    name = "streamfold.django"
    label = "streamfold"
    verbose_name = "Streamfold"
    # The site's own default would make `makemigrations` write into this package.
    default_auto_field = "django.db.models.BigAutoField"
