"""Reads trees and their members."""

from typing import NamedTuple
from uuid import UUID

from fedgrove_api.paging import newest_first
from fedgrove_backend.db.pool import Queryable, one_row
from fedgrove_schema.members import Role
from fedgrove_schema.operator_api import Tree


class Access(NamedTuple):
    """An account that can reach a tree."""

    id: UUID
    name: str
    #: None for an admin who is not a member.
    role: Role | None
    is_admin: bool


async def load_tree(database: Queryable, tree_id: UUID, role: Role) -> Tree:
    """`role` is the caller's role in the tree, which is returned with it."""
    return Tree(**await one_row(database, "SELECT * FROM trees WHERE id = $1", tree_id), role=role)


async def page_of_trees(
    database: Queryable, operator_id: UUID, limit: int, before: UUID | None
) -> list[Tree]:
    select = "SELECT trees.*, role FROM trees JOIN roles ON tree_id = id WHERE operator_id = $1"
    rows = await newest_first(database, "trees", select, operator_id, limit, before)
    return [Tree(**row) for row in rows]


async def members_of(database: Queryable, tree_id: UUID) -> list[Access]:
    """Return the members, newest first, with the admins who reach the tree without a role."""
    rows = await database.fetch(
        """
        SELECT id, name, role, is_admin
        FROM operators LEFT JOIN members m ON (tree_id, operator_id) = ($1, id)
        WHERE role IS NOT NULL OR is_admin ORDER BY m.created_at DESC, login DESC
        """,
        tree_id,
    )
    return [Access(*row) for row in rows]
