from django.urls import path

from . import views

urlpatterns = [path("", views.page), path("ask", views.ask), path("clear", views.clear)]
