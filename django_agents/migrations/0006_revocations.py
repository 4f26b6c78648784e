"""Adds the table through which `disconnect` and a signed-cookie logout reach sockets."""

from django.db import migrations, models

import django_agents.database.readable


class Migration(migrations.Migration):
    dependencies = [
        ("django_agents", "0005_flow_control"),
    ]

    operations = [
        migrations.CreateModel(
            name="Revocation",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("token", models.BigIntegerField()),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["expires_at"], name="agents_revocation_by_expiry")
                ],
                "constraints": [
                    django_agents.database.readable.Readable(name="agents_revocation_readable")
                ],
            },
        ),
    ]
