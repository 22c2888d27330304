"""Ties a bucket to one database, since a sweeper deletes the objects that its own does not know."""

from fedgrove_backend.backend import Backend
from fedgrove_backend.db.pool import Mismatch


async def claim(backend: Backend) -> None:
    """Create the bucket if need be, and mark it as this database's unless it is another's."""
    store = backend.store
    await store.run(store.ensure_bucket)
    if await store.run(store.owner) is None:
        # A copy of a bucket may lack the mark, but a database with no tree has stored nothing.
        in_use = await backend.pool.fetchval("SELECT EXISTS (SELECT FROM trees)")
        if in_use or not await store.run(lambda: any(store.object_ids())):
            await store.run(store.set_owner, await _installation(backend))
    await require_own(backend)


async def require_own(backend: Backend) -> None:
    if await backend.store.run(backend.store.owner) != await _installation(backend):
        raise Mismatch(
            f"The bucket {backend.settings.storage_bucket!r} does not belong to this database; "
            "name a new one in FEDGROVE_STORAGE_BUCKET, or the database that goes with it in "
            "FEDGROVE_DATABASE_URL, and run `fedgrove migrate`."
        )


async def _installation(backend: Backend) -> str:
    return str(await backend.pool.fetchval("SELECT id FROM installation"))
