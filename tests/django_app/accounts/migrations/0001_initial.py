import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Account",
            [
                ("id", models.UUIDField(primary_key=True, default=uuid.uuid4)),
                ("password", models.CharField(max_length=128)),
                ("last_login", models.DateTimeField(null=True)),
                ("email", models.EmailField(unique=True)),
            ],
        ),
    )
