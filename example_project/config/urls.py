from assistant.views import chat
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from django.views.generic import RedirectView
from shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("orders/", views.place_order, name="place-order"),
    path("orders/<int:order_id>/refund/", views.request_refund, name="request-refund"),
    path("orders/<int:order_id>/finish/", views.finish_refund, name="finish-refund"),
    path("import/", views.start_import, name="start-import"),
    path("assistant/", chat, name="assistant"),
    path("login/", LoginView.as_view(template_name="shop/login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("favicon.ico", RedirectView.as_view(url="/static/shop/logo.svg")),
    path("admin/", admin.site.urls),
]
