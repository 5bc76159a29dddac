from django.urls import path

from . import views

urlpatterns = [
    path("", views.page),
    path("exchanges", views.exchanges),
    path("ask", views.ask),
    path("clear", views.clear),
    path("answers/<uuid:key>/events", views.follow),
    path("answers/<uuid:key>/stop", views.stop),
    path("answers/<uuid:key>/continue", views.go_on),
]
