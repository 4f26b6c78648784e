from typing import Any
from uuid import UUID, uuid4

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from contracts.agents import SignOff
from contracts.models import Contract
from django_agents.models import Approval, WorkflowRun


class RevisionForm(forms.Form):
    revision = forms.IntegerField(widget=forms.HiddenInput)
    terms = forms.CharField(max_length=5000, widget=forms.Textarea({"rows": 3}))


class ContractForm(forms.Form):
    id = forms.UUIDField(widget=forms.HiddenInput)
    supplier = forms.CharField(max_length=100)
    terms = forms.CharField(max_length=5000, widget=forms.Textarea({"rows": 3}))


@login_required
def contracts(request: Any) -> HttpResponse:
    form = ContractForm(request.POST or None, initial={"id": uuid4()})
    if form.is_valid():
        given = form.cleaned_data
        with transaction.atomic():
            contract, is_new = Contract.objects.get_or_create(
                id=given.pop("id"), defaults={**given, "owner": request.user}
            )
            if is_new:
                SignOff.start(contract.pk, workflow_id=contract.workflow_id)
        return redirect("contracts")
    rows = [
        (
            contract,
            Approval.objects.for_object(contract).order_by("id"),
            RevisionForm(initial=vars(contract), auto_id=False),
        )
        for contract in Contract.objects.filter(owner=request.user).order_by("-created_at")[:20]
    ]
    return render(request, "contracts/contracts.html", {"form": form, "rows": rows})


@login_required
@require_POST
def revise(request: Any, id: UUID) -> HttpResponse:
    form = RevisionForm(request.POST)
    if not form.is_valid():
        messages.error(request, "Write the terms, in 5,000 characters at most.")
        return redirect("contracts")
    terms, revision = form.cleaned_data["terms"], form.cleaned_data["revision"]
    with transaction.atomic():
        contract = get_object_or_404(
            Contract.objects.select_for_update(), pk=id, owner=request.user
        )
        if (contract.status, contract.revision) == (Contract.Status.CHANGES_REQUESTED, revision):
            contract.terms, contract.revision = terms, revision + 1
            contract.status, contract.feedback = Contract.Status.IN_REVIEW, ""
            contract.save()
            WorkflowRun.objects.get(workflow_id=contract.workflow_id).deliver_event("revised")
        elif contract.terms != terms:
            messages.error(request, "That contract has been revised since. Nothing was changed.")
    return redirect("contracts")
