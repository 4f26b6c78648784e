from typing import Any

from django.db import migrations, models
from django.db.models.functions import Cast, Concat


def name_earlier_refunds(apps: Any, schema_editor: Any) -> None:
    orders = apps.get_model("shop", "Order").objects.exclude(status="paid")
    orders.update(refund_id=Concat(models.Value("refund-"), Cast("pk", models.CharField())))


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("pages", models.PositiveIntegerField()),
                ("pages_added", models.PositiveIntegerField(default=0)),
            ],
        ),
        migrations.AddField(
            model_name="order",
            name="refund_id",
            field=models.CharField(db_index=True, default="", editable=False, max_length=50),
        ),
        migrations.AddField(
            model_name="order",
            name="refund_reply_to",
            field=models.CharField(default="", editable=False, max_length=200),
        ),
        migrations.AddField(
            model_name="order",
            name="return_label",
            field=models.CharField(default="", editable=False, max_length=50),
        ),
        migrations.AlterField(
            model_name="order",
            name="status",
            field=models.CharField(
                choices=[
                    ("paid", "Paid"),
                    ("refunding", "Refunding"),
                    ("paying", "Paying back"),
                    ("refunded", "Refunded"),
                    ("declined", "Declined"),
                ],
                default="paid",
                max_length=20,
            ),
        ),
        migrations.RunPython(name_earlier_refunds, migrations.RunPython.noop),
    ]
