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
    #: Whether the session has a fresh proof of identity.
    proven: bool = False
    #: Whether the session has just begun with a link, and could choose a password for next time.
    by_link: bool = False

    def require_admin(self) -> None:
        if not self.is_admin:
            raise Forbidden("Only an admin can do this; ask one.")

    def require_proof(self) -> None:
        """Refuse lasting access to a browser that someone else may have found open."""
        if self.session and not self.proven:
            raise Forbidden("This grants lasting access; confirm who you are.", "proof_needed")
