"""Operators' roles in trees."""

from typing import Literal
from uuid import UUID

from pydantic import Field, computed_field

from fedgrove_schema.model import Model, Name, Request

#: Each role can do everything that the roles before it can.
Role = Literal["viewer", "operator", "owner"]
#: The role that an account has in a tree, which is "none" if it is not a member.
Standing = Literal[Role, "none"]
ROLES: dict[Role, str] = {
    "viewer": "Sees everything in the tree and downloads results, and changes nothing.",
    "operator": "Also creates and configures branches, manages leaves and controls runs.",
    "owner": "Also chooses the members, and deletes branches and the tree.",
}


class Membership(Request):
    name: Name = Field(description="The account's name.")
    role: Role
    was: Standing | None = Field(
        None, description='Its role as last read, or "none" if it was not a member.'
    )


class Member(Model):
    id: UUID = Field(description="The account's id.")
    name: str
    role: Role
    is_admin: bool = Field(False, description="An admin owns every tree, whatever its role.")


class RoleChange(Member):
    was: Standing = Field(description="Its role before the request.")

    @computed_field(description="What the request did, in words.")  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        if self.was == self.role:
            done = f"{self.name} already has the role {self.role}."
        elif self.was == "none":
            done = f"Added {self.name} as {self.role}."
        else:
            done = f"Changed the role of {self.name} from {self.was} to {self.role}."
        if self.is_admin and self.role != "owner":
            return f"{done} As an admin of the server, they can still do all that an owner can."
        return done
