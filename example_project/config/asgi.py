import os

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

from django_agents import routing

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

# Daphne serves no static files by itself. In production, leave them to the web server.
http_application = ASGIStaticFilesHandler(get_asgi_application())

application = routing.application(http_application)
