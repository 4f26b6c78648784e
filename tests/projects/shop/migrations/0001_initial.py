from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            "Entry",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("order", models.IntegerField()),
                ("action", models.CharField(max_length=100)),
            ],
        ),
    ]
