from decimal import Decimal

from django import forms


class RefundRequestForm(forms.Form):
    reason = forms.CharField(max_length=200, required=False)


class RefundAmountForm(forms.Form):
    """What the approver fills in. The limit is `initial["paid"]`."""

    amount = forms.DecimalField(
        min_value=Decimal("0.01"),
        decimal_places=2,
        help_text="In euros. You may lower it, or raise it up to what the customer paid.",
    )

    def clean_amount(self) -> Decimal:
        amount: Decimal = self.cleaned_data["amount"]
        if amount > self.initial["paid"]:
            raise forms.ValidationError(f"The customer paid only €{self.initial['paid']}.")
        return amount
