"""Reads trees and their members."""

from uuid import UUID

from fedgrove_api.paging import newest_first
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_schema.members import Member, Role
from fedgrove_schema.operator_api import Tree


async def load_tree(database: Queryable, tree_id: UUID, role: Role) -> Tree:
    """`role` is the caller's role in the tree, which is returned with it."""
    return Tree(**await one_row(database, "SELECT * FROM trees WHERE id = $1", tree_id), role=role)


async def page_of_trees(
    database: Queryable, operator_id: UUID, limit: int, before: UUID | None
) -> list[Tree]:
    select = "SELECT trees.*, role FROM trees JOIN roles ON tree_id = id WHERE operator_id = $1"
    rows = await newest_first(database, "trees", select, operator_id, limit, before)
    return [Tree(**row) for row in rows]


async def members_of(database: Queryable, tree_id: UUID) -> list[Member]:
    rows = await database.fetch(
        """
        SELECT id, name, role FROM members m JOIN operators ON id = operator_id
        WHERE tree_id = $1 ORDER BY m.created_at DESC
        """,
        tree_id,
    )
    return [Member(**row) for row in rows]
