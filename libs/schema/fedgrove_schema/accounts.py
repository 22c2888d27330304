"""Operators' accounts and their keys."""

import unicodedata
from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, StringConstraints

from fedgrove_schema.model import Model, Name, Request

MIN_PASSWORD = 12
Password = Annotated[str, StringConstraints(min_length=MIN_PASSWORD, max_length=1024)]
#: The way back for a server whose installed key has been revoked.
NEW_INSTALLED_KEY = (
    "for a new one, restart `fedgrove up`, or on another deployment give FEDGROVE_ADMIN_API_KEY "
    "a new value and run `fedgrove migrate`"
)
#: What a change was made against. If it is given and has moved, the change is refused with 409.
_WAS = "Refuses the change unless this is still"


class NewAccount(Request):
    name: Name
    is_admin: bool = Field(False, description="An admin manages accounts, and owns every tree.")


class Account(Model):
    id: UUID
    name: str
    is_admin: bool
    has_password: bool
    created_at: datetime
    password_set_at: datetime | None = None
    issuer: str | None = Field(None, description="The provider at which its holder signs in.")
    subject: str | None = Field(None, description="Who its holder is at that provider.")
    admitted_by_group: bool = Field(False, description="Signing in there needs a group.")
    admin_by_group: bool = Field(False, description="A group there made it an admin.")
    trees_owned_alone: int = Field(0, description="How many trees have it as their only owner.")


class AdminChange(Request):
    is_admin: bool
    was: bool | None = Field(None, description=f"{_WAS} `is_admin`.")


class SubjectChange(Request):
    subject: Annotated[str, StringConstraints(strip_whitespace=True, pattern="^[ -~]{0,255}$")] = (
        Field(description="The `sub` claim at the server's provider, or empty for none.")
    )
    was: str | None = Field(None, description=f"{_WAS} `subject`; empty means none.")


class NewPassword(Request):
    password: Password = Field(repr=False)
    was: datetime | Literal[""] | None = Field(
        None, description=f"{_WAS} `password_set_at`; empty means none."
    )


class NewLink(Request):
    was: datetime | Literal[""] | None = Field(
        None, description="Refuses to replace an unused link, unless this is its `expires_at`."
    )


class NewKey(Request):
    name: Name
    id: UUID | None = Field(None, description="A fresh id, so that a retry makes no second key.")


class SignInLink(Model):
    url: str = Field(repr=False, description="Signs its holder in to the dashboard, once.")
    expires_at: datetime


class ApiKey(Model):
    id: UUID
    name: str
    created_at: datetime
    last_used_at: datetime | None
    is_installed: bool = Field(
        False, description="It came from the server's settings, and its own commands use it."
    )


class IssuedKey(ApiKey):
    api_key: str = Field(repr=False, description="Shown once; only its hash is kept.")


def login_of(name: str) -> str:
    """Return an account's name as two are compared: in one letter case and one spelling."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
