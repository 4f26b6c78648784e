from django.contrib.auth import logout, update_session_auth_hash
from django.http import HttpResponse
from django.template import engines
from django.urls import path

from django_agents.models import Fiber, WorkflowRun
from tests.live.docs import inbox_events

PAGE = """<!doctype html>{% load agents static %}<link rel="icon" href="data:,">
{% for job in jobs %}{% agent_progress job %}{% endfor %}
<p id="connection"></p><p id="text"></p><p id="events"></p><p id="state"></p><p id="status"></p>
<script type="module">
  import { connect } from "{% static 'django_agents/agents.js' %}";
  const show = (id, text) => (document.getElementById(id).textContent = text);
  const query = new URLSearchParams(location.search);
  const agent = connect(query.get("agent") ?? "live-room", query.get("name") ?? "default", {
    query: query.has("after") ? { after: query.get("after") } : {},
    heartbeat: Number(query.get("heartbeat") ?? 10),
  });
  window.agent = agent;
  window.statuses = [];
  agent.on("statuschange", (status) => statuses.push(status) && show("status", status));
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


def log_out(request):
    logout(request)
    return HttpResponse()


def change_password(request):
    request.user.set_password("another")
    request.user.save()
    update_session_auth_hash(request, request.user)
    return HttpResponse()


urlpatterns = [
    path("", page),
    path("logout/", log_out),
    path("password/", change_password),
    path("events/<name>/", inbox_events),
]
