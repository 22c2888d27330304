"""An account's API keys."""

from uuid import UUID

from fastapi import APIRouter, Request

from fedgrove_api.context import PREFIX, CurrentBackend, Limit
from fedgrove_api.operators.accounts import ManagedAccount
from fedgrove_api.paging import newest_first
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import one_row
from fedgrove_schema.accounts import ApiKey, IssuedKey, NewKey
from fedgrove_schema.leaf_api import Reply

router = APIRouter(prefix=f"{PREFIX}/accounts/{{account_id}}/keys", tags=["accounts"])


@router.post("", status_code=201)
async def create_key(
    body: NewKey, managed: ManagedAccount, backend: CurrentBackend, request: Request
) -> Reply[IssuedKey]:
    """A key with which a program acts as the account. It cannot be had again."""
    await managed.confirm(body, backend, request)
    key = new_token()
    async with backend.outbox.transaction() as transaction:
        row = await one_row(
            transaction.sql,
            "INSERT INTO api_keys (operator_id, name, key_hash) VALUES ($1, $2, $3) RETURNING *",
            *(managed.account.id, body.name, token_hash(key)),
        )
        await managed.audit(transaction, "key.created", key_id=row["id"], name=body.name)
    return Reply(data=IssuedKey(api_key=key, **row))


@router.get("")
async def list_keys(
    managed: ManagedAccount, backend: CurrentBackend, limit: Limit = 100, before: UUID | None = None
) -> Reply[list[ApiKey]]:
    """The keys that work, newest first."""
    select = "SELECT * FROM api_keys WHERE operator_id = $1"
    rows = await newest_first(backend.pool, "api_keys", select, managed.account.id, limit, before)
    return Reply(data=[ApiKey(**row) for row in rows])


@router.delete("/{key_id}")
async def revoke_key(key_id: UUID, managed: ManagedAccount, backend: CurrentBackend) -> Reply[str]:
    """End a key at once, on every replica."""
    async with backend.outbox.transaction() as transaction:
        row = await one_row(
            transaction.sql,
            "UPDATE api_keys SET operator_id = NULL WHERE id = $1 AND operator_id = $2 RETURNING *",
            *(key_id, managed.account.id),
        )
        await managed.audit(transaction, "key.revoked", key_id=key_id, name=row["name"])
    return Reply(data="revoked")
