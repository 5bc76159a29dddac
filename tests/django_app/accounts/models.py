import uuid

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models


class Account(AbstractBaseUser):
    """A custom user model, with a UUID for its key and no username."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    objects = BaseUserManager()

    USERNAME_FIELD = "email"

    @property
    def is_staff(self):
        return self.email.startswith("admin")

    def has_perm(self, *_):
        return self.is_staff

    has_module_perms = has_perm
