from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models


class Product(models.Model):
    sku = models.CharField("SKU", max_length=20, unique=True)
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    """Goods from the supplier. It may take several imports, if one is cancelled."""

    pages = models.PositiveIntegerField()
    pages_added = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return f"Delivery {self.pk}"

    def count_page(self, page: int) -> bool:
        """True for one caller only, so that no page is added to the stock twice."""
        expecting = Delivery.objects.filter(pk=self.pk, pages_added=page)
        return expecting.update(pages_added=page + 1) > 0


class Order(models.Model):
    class Status(models.TextChoices):
        PAID = "paid"
        REFUNDING = "refunding"
        PAYING = "paying", "Paying back"
        REFUNDED = "refunded"
        DECLINED = "declined"

    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    total = models.DecimalField(max_digits=8, decimal_places=2)
    refunded = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    status = models.CharField(max_length=20, choices=Status.choices, default=Status.PAID)
    placed_at = models.DateTimeField(auto_now_add=True)
    # The `workflow_id` of its latest refund, and that of the run which waits for the outcome.
    refund_id = models.CharField(max_length=50, default="", db_index=True, editable=False)
    refund_reply_to = models.CharField(max_length=200, default="", editable=False)
    return_label = models.CharField(max_length=50, default="", editable=False)  # Unless voided.

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Order {self.pk}"

    def clean(self) -> None:
        if self.total is not None and self.total < self.refunded:
            raise ValidationError({"total": f"It cannot be below the €{self.refunded} refunded."})

    @property
    def is_refundable(self) -> bool:
        return self.status in (self.Status.PAID, self.Status.DECLINED)

    def move(self, status: str, why: str) -> None:
        """Save it with a new status. Call this with the row locked."""
        self.status = status
        self.save()
        self.note(why)

    def note(self, text: str) -> None:
        # A step or hook that is cut off by a crash runs again, and must not say it twice.
        if text != self.notes.values_list("text", flat=True).last():
            self.notes.create(text=text)


class OrderNote(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="notes")
    text = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.text
