"""Tells operators of what a leaf was refused, which only that leaf would otherwise know."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.events.outbox import Outbox
from fedgrove_backend.federation import branches, setbacks
from fedgrove_schema.events import UploadRejected
from fedgrove_schema.problems import Conflict, Invalid, NoRoom, NotFound, TooLarge, Unavailable

#: In these cases the operator or the leaf itself has chosen that the upload is not to count.
_INTENDED = ("run_blocked", "withdrawn")


@asynccontextmanager
async def recorded(outbox: Outbox, leaf: LeafIdentity) -> AsyncIterator[None]:
    """Record a rejection that the block raises, unless a retry would cure it."""
    try:
        yield
    except (Conflict, Invalid, NoRoom, TooLarge) as problem:
        if problem.code not in _INTENDED:
            with suppress(Unavailable, NotFound):  # The leaf must still hear the real cause.
                async with outbox.transaction() as transaction:
                    branch = await branches.lock(transaction, leaf.branch_id)
                    setback = setbacks.rejection(branch, problem)
                    await setbacks.record(transaction, branch, [leaf.id], setback)
                    transaction.emit(branch.id, UploadRejected())
        raise
