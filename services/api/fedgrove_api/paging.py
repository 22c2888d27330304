"""Pages through a table, newest first."""

from typing import Any, Literal
from uuid import UUID

from fedgrove_backend.db.pool import Queryable
from fedgrove_schema.problems import Invalid


async def newest_first(
    database: Queryable,
    table: Literal["trees", "branches", "leaves", "lanes", "operators", "api_keys"],
    select: str,
    scope: UUID,
    limit: int,
    before: UUID | None,
) -> list[Any]:
    """Return the page of rows that come after the row whose id is `before`.

    `select` must end in a WHERE clause, in which $1 is `scope`.
    """
    key = "number" if table == "lanes" else "created_at"
    columns = [f"{table}.{key}", f"{table}.id"][: 1 if table == "lanes" else 2]
    order = ", ".join(f"{column} DESC" for column in columns)
    if before is None:
        return await database.fetch(f"{select} ORDER BY {order} LIMIT $2", scope, limit)
    mark = await database.fetchrow(f"{select} AND {table}.id = $2", scope, before)
    if mark is None:
        raise Invalid("`before` must be the id of an item in this list.")
    listed = ", ".join(columns)
    earlier = f"({listed}) < (SELECT {listed} FROM {table} WHERE id = $3)"
    return await database.fetch(
        f"{select} AND {earlier} ORDER BY {order} LIMIT $2", scope, limit, before
    )
