"""The routes for an account's API keys."""

from uuid import UUID

from fedgrove_api.auth import keys
from fedgrove_api.auth.access import operator_router
from fedgrove_api.auth.accounts import ManagedAccount
from fedgrove_api.context import CurrentBackend, Limit
from fedgrove_schema.accounts import ApiKey, IssuedKey, NewKey
from fedgrove_schema.leaf_api import Reply

router = operator_router("/accounts/{account_id}/keys", tag="accounts")


@router.post("", status_code=201)
async def create_key(
    body: NewKey, managed: ManagedAccount, backend: CurrentBackend
) -> Reply[IssuedKey]:
    """A key with which a program acts as the account. It cannot be had again."""
    managed.caller.require_proof()
    async with backend.outbox.transaction() as transaction:
        key = await keys.issue(transaction.sql, managed.account.id, body)
        await managed.audit(transaction, "key.created", key_id=key.id, name=key.name)
    return Reply(data=key)


@router.get("")
async def list_keys(
    managed: ManagedAccount, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[ApiKey]]:
    """The keys that work, newest first."""
    return Reply(data=await keys.page(backend.pool, managed.account.id, limit, before))


@router.delete("/{key_id}")
async def revoke_key(key_id: UUID, managed: ManagedAccount, backend: CurrentBackend) -> Reply[str]:
    """End a key at once, on every replica."""
    async with backend.outbox.transaction() as transaction:
        key = await keys.revoke(transaction.sql, managed.account.id, key_id)
        await managed.audit(transaction, "key.revoked", key_id=key_id, name=key.name)
    return Reply(data="revoked")
