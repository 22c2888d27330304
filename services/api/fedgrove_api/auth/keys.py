"""API keys. Only their hashes are stored."""

from uuid import UUID, uuid4

from fedgrove_api.auth.callers import Caller
from fedgrove_api.paging import newest_first
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.accounts import NEW_INSTALLED_KEY, ApiKey, IssuedKey, NewKey
from fedgrove_schema.problems import ChangedMeanwhile, NotFound, Unauthorized


async def identify(database: Queryable, api_key: str) -> Caller:
    row = await database.fetchrow(
        """
        WITH used AS (
            UPDATE api_keys SET last_used_at = now() WHERE key_hash = $1
            AND operator_id IS NOT NULL
            AND (last_used_at IS NULL OR last_used_at < now() - interval '1 minute')
        )
        SELECT o.id, o.name, is_admin FROM api_keys JOIN operators o ON o.id = operator_id
        WHERE key_hash = $1
        """,
        token_hash(api_key),
    )
    if row:
        return Caller(*row)
    query = "SELECT is_installed FROM api_keys WHERE key_hash = $1"
    if await database.fetchval(query, token_hash(api_key)):
        raise Unauthorized(f"The installed API key has been revoked; {NEW_INSTALLED_KEY}.")
    raise Unauthorized(
        "The API key is missing, wrong or revoked; send `Authorization: Bearer <key>`."
    )


async def issue(database: Queryable, account_id: UUID, new: NewKey) -> IssuedKey:
    key = new_token()
    row = await database.fetchrow(
        """
        INSERT INTO api_keys (id, operator_id, name, key_hash) VALUES ($1, $2, $3, $4)
        ON CONFLICT (id) DO NOTHING RETURNING *
        """,
        *(new.id or uuid4(), account_id, new.name, token_hash(key)),
    )
    if row is None:
        raise ChangedMeanwhile(
            "This key has already been made, and cannot be shown again; if you do not have it, "
            "revoke it and make another."
        )
    return IssuedKey(api_key=key, **row)


async def page(
    database: Queryable, account_id: UUID, limit: int, before: UUID | None = None
) -> list[ApiKey]:
    select = "SELECT * FROM api_keys WHERE operator_id = $1"
    rows = await newest_first(database, "api_keys", select, account_id, limit, before)
    return [ApiKey(**row) for row in rows]


async def revoke(database: Queryable, account_id: UUID, key_id: UUID) -> ApiKey:
    query = "UPDATE api_keys SET operator_id = NULL WHERE id = $1 AND operator_id = $2 RETURNING *"
    row = await database.fetchrow(query, key_id, account_id)
    if row is None:
        raise NotFound("The account has no such key; it may have been revoked already.")
    return ApiKey(**row)
