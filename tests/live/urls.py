from django.http import HttpResponse
from django.template import engines
from django.urls import path

from django_agents.models import Fiber, WorkflowRun

PAGE = """<!doctype html>{% load agents static %}<link rel="icon" href="data:,">
{% for job in jobs %}{% agent_progress job %}{% endfor %}
<p id="connection"></p><p id="text"></p><p id="events"></p><p id="state"></p>
<script type="module">
  import { connect } from "{% static 'django_agents/agents.js' %}";
  const show = (id, text) => (document.getElementById(id).textContent = text);
  const query = new URLSearchParams(location.search);
  const agent = connect(query.get("agent") ?? "live-room", query.get("name") ?? "default", {
    query: query.has("after") ? { after: query.get("after") } : {},
  });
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
    jobs = (WorkflowRun if "runs" in request.GET else Fiber).objects.all()
    return HttpResponse(template.render({"jobs": jobs}))


urlpatterns = [path("", page)]
