"""Operators' roles in trees."""

from typing import Literal
from uuid import UUID

from pydantic import Field

from fedgrove_schema.model import Model, Name, Request

#: Each role can do everything that the roles before it can.
Role = Literal["viewer", "operator", "owner"]
ROLES: dict[Role, str] = {
    "viewer": "Sees everything in the tree and downloads results, and changes nothing.",
    "operator": "Also creates and configures branches, manages leaves and controls runs.",
    "owner": "Also chooses the members, and deletes branches and the tree.",
}


class Membership(Request):
    name: Name = Field(description="The account's name.")
    role: Role


class Member(Model):
    id: UUID = Field(description="The account's id.")
    name: str
    role: Role
