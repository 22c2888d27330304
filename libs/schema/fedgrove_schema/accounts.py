"""Operators' accounts and their keys."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from pydantic import Field, StringConstraints

from fedgrove_schema.model import Model, Name, Request

MIN_PASSWORD = 12
Password = Annotated[str, StringConstraints(min_length=MIN_PASSWORD, max_length=1024)]


class NewAccount(Request):
    name: Name
    is_admin: bool = Field(False, description="An admin manages accounts, and owns every tree.")


class Account(Model):
    id: UUID
    name: str
    is_admin: bool
    has_password: bool
    created_at: datetime


class AdminChange(Request):
    is_admin: bool


class Confirmed(Request):
    """A request for a credential, which would outlast the session that asks for it."""

    current_password: str | None = Field(
        None, repr=False, max_length=1024, description="Only a browser's session must give it."
    )


class NewPassword(Confirmed):
    password: Password = Field(repr=False)


class NewKey(Confirmed):
    name: Name


class SignInLink(Model):
    url: str = Field(repr=False, description="Signs its holder in to the dashboard, once.")
    expires_at: datetime


class ApiKey(Model):
    id: UUID
    name: str
    created_at: datetime
    last_used_at: datetime | None


class IssuedKey(ApiKey):
    api_key: str = Field(repr=False, description="Shown once; only its hash is kept.")
