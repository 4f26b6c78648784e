from django.http import HttpResponse
from django.template import engines
from django.urls import path

from django_agents.models import Fiber

PAGE = """<!doctype html>{% load agents static %}<link rel="icon" href="data:,">
{% for fiber in fibers %}{% agent_progress fiber %}{% endfor %}
<p id="connection"></p><p id="text"></p><p id="events"></p><p id="state"></p>
<script type="module">
  import { connect } from "{% static 'django_agents/agents.js' %}";
  const show = (id, text) => (document.getElementById(id).textContent = text);
  const query = new URLSearchParams(location.search);
  const agent = connect(query.get("agent") ?? "live-room", query.get("name") ?? "default");
  window.agent = agent;
  agent.on("open", () => show("connection", "open"));
  agent.on("close", ({ final }) => show("connection", final ? "ended" : "closed"));
  agent.on("state", (state) => show("state", JSON.stringify(state)));
  agent.on("stream", ({ chunk }) => document.getElementById("text").append(chunk));
  agent.on("stream_reset", () => show("text", ""));
  agent.on("workflow_event", ({ event }) => document.getElementById("events").append(event));
</script>"""


def page(request):
    template = engines["django"].from_string(PAGE)
    return HttpResponse(template.render({"fibers": Fiber.objects.all()}))


urlpatterns = [path("", page)]
