from django.db import migrations, models


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True

    operations = (
        migrations.CreateModel(
            name="Row",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("token", models.CharField(max_length=32, unique=True)),
                ("queue", models.TextField()),
                ("lane", models.BigIntegerField(db_index=True, null=True)),
                ("created_at", models.BigIntegerField()),
                ("body", models.BinaryField()),
                ("error", models.TextField(null=True)),
            ],
            options={"db_table": "workqueue_outbox", "default_permissions": ()},
        ),
    )
