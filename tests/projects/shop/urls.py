from django.http import JsonResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from .agents import Refund, Shop
from .models import Entry


@csrf_exempt
def refund(request, order):
    return JsonResponse({"run": str(Shop("berlin").run_workflow(Refund, order).pk)})


def ledger(request, order):
    entries = Entry.objects.filter(order=order).order_by("pk")
    return JsonResponse([entry.action for entry in entries], safe=False)


urlpatterns = [path("<int:order>/refund/", refund), path("<int:order>/ledger/", ledger)]
