"""API keys. Only their hashes are stored."""

from uuid import UUID

from fedgrove_api.auth.callers import Caller
from fedgrove_api.paging import newest_first
from fedgrove_backend.auth.tokens import new_token, token_hash
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_schema.accounts import ApiKey, IssuedKey
from fedgrove_schema.problems import Unauthorized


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
    if row is None:
        raise Unauthorized(
            "The API key is missing, wrong or revoked; send `Authorization: Bearer <key>`."
        )
    return Caller(*row)


async def issue(database: Queryable, account_id: UUID, name: str) -> IssuedKey:
    key = new_token()
    row = await one_row(
        database,
        "INSERT INTO api_keys (operator_id, name, key_hash) VALUES ($1, $2, $3) RETURNING *",
        *(account_id, name, token_hash(key)),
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
    return ApiKey(**await one_row(database, query, key_id, account_id))
