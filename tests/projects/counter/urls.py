from contextlib import aclosing

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.http import JsonResponse
from django.urls import path

from django_agents.models import WorkflowRun

from .agents import Counter, Double, HookedCounter


def count(request, name, number):
    Counter(name).set_state({"count": number})
    return JsonResponse({})


async def acount(request, name, number):
    await Counter(name).aset_state({"count": number})
    return JsonResponse({})


def hook(request, name):
    HookedCounter(name).set_state({})
    return JsonResponse({})


def end_hook(request, name):
    if has_begun := Group.objects.filter(name=f"{name} began").exists():
        Group.objects.create(name=f"{name} may end")
    return JsonResponse(has_begun, safe=False)


def double(request, number):
    return JsonResponse(Double.start(number).wait("1 minute"), safe=False)


def queued(request):
    return JsonResponse(WorkflowRun.objects.filter(status="queued").count(), safe=False)


def listen(request, name):
    async def first_state():
        async with aclosing(Counter(name).listen()) as frames:
            while not (frame := await anext(frames)).get("state"):
                pass
        return frame["state"]

    return JsonResponse(async_to_sync(first_state)())


urlpatterns = [
    path("count/<name>/<int:number>/", count),
    path("acount/<name>/<int:number>/", acount),
    path("hook/<name>/", hook),
    path("end-hook/<name>/", end_hook),
    path("double/<int:number>/", double),
    path("queued/", queued),
    path("listen/<name>/", listen),
]
