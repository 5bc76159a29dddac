import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("streamfold", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="LiveAnswer",
            fields=[
                ("id", models.CharField(max_length=24, primary_key=True, serialize=False)),
                ("key_hash", models.CharField(max_length=64)),
                ("is_latest", models.BooleanField(default=True, null=True)),
                ("status", models.CharField(max_length=10)),
                ("length", models.IntegerField(default=0)),
                ("stop_requested", models.BooleanField(default=False)),
                ("held_until", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("key_hash", "is_latest"), name="streamfold_liveanswer_key"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LiveBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("last_event", models.IntegerField()),
                ("data", models.TextField()),
                (
                    "answer",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="streamfold.liveanswer",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("answer", "last_event"), name="streamfold_livebatch_position"
                    )
                ],
            },
        ),
    ]
