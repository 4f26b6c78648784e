from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from assistant.agents import Assistant, is_configured


@login_required
def chat(request: HttpRequest) -> HttpResponse:
    """An empty page. The conversation comes over the socket."""
    if not is_configured():
        return render(request, "assistant/setup.html")
    return render(request, "assistant/chat.html", {"max_length": Assistant.max_question})
