from django import forms

from django_agents import Approvers, Workflow


class PayoutForm(forms.Form):
    amount = forms.DecimalField(max_value=10_000, decimal_places=2)
    centre = forms.ChoiceField(label="Cost centre", choices=[("c1", "Sales"), ("c2", "Marketing")])
    receipt = forms.FileField(required=False)


class CheckedForm(PayoutForm):
    checked = forms.BooleanField(label="I have checked this myself")
    code = forms.CharField(widget=forms.PasswordInput, required=False)


class BrokenForm(forms.Form):
    def __init__(self, *args, **kwargs):
        raise KeyError("a secret")


class PagePayout(Workflow):
    forms = [PayoutForm, CheckedForm, BrokenForm]

    def run(self, event, step):
        terms = {"title": "Pay out 100.00", **event.payload}
        if form := terms.pop("form", "PayoutForm"):
            initial = terms.pop("initial", {"amount": "100.00", "centre": "c1"})
            terms |= {"form": globals()[form], "initial": initial}
        approvers = Approvers(groups="Finance", exclude=terms.pop("exclude", ()))
        return step.wait_for_approval(approvers=approvers, **terms).outcome
