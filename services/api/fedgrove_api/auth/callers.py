"""The operator who made a request."""

from typing import NamedTuple
from uuid import UUID

from fedgrove_schema.problems import Forbidden


class Caller(NamedTuple):
    id: UUID
    name: str
    is_admin: bool
    #: The hash of the session's token, for an operator who is in the dashboard.
    session: bytes | None = None
    #: Whether the session began recently with a sign-in link, which then counts as the password.
    by_link: bool = False

    def require_admin(self) -> None:
        if not self.is_admin:
            raise Forbidden("Only an admin can do this; ask one.")
