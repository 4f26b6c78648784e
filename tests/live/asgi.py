"""What Daphne serves in these tests: the sockets, a few pages, and the static files."""

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

from django_agents import routing

application = routing.application(ASGIStaticFilesHandler(get_asgi_application()))
