"""The commands for trees."""

from typing import Annotated, Literal

import typer

from fedgrove_cli.confirming import Sure, confirm
from fedgrove_cli.connection import connect, matching, open_tree
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import cell, fail, report, show, warn

app = typer.Typer(name="tree", help="Projects, which hold branches.", no_args_is_help=True)

TreeName = Annotated[str, typer.Argument(metavar="TREE", help="Its name or id.")]


@app.command()
def create(name: str, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Create a project."""
    operator = connect(data_dir)
    if matching(list(operator.trees()), name):
        fail(f"There is already a tree {name!r}; choose another name.")
    tree = operator.create_tree(name)
    report(tree, as_json, f"Created the tree {cell(tree.name)} ({tree.id}).")


@app.command("list")
def list_trees(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the projects."""
    trees = list(connect(data_dir).trees())
    show(
        trees,
        as_json,
        ["name", "id", "role", "created_at"],
        "No trees yet: `fedgrove tree create NAME`.",
    )


@app.command()
def delete(tree: TreeName, yes: Sure = False, data_dir: DataDir = None) -> None:
    """Delete a project, with its branches and all that they hold."""
    operator, found = open_tree(data_dir, tree)
    confirm(f"This deletes {cell(found.name)}, with all its branches and results.", yes)
    operator.delete_tree(found.id)
    typer.echo(f"Deleted the tree {cell(found.name)}.")


@app.command()
def members(tree: TreeName, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List who has which role."""
    operator, found = open_tree(data_dir, tree)
    show(
        operator.members(found.id),
        as_json,
        ["name", "role", "is_admin"],
        "Only admins can reach it.",
    )


@app.command()
def grant(
    tree: TreeName,
    account: str,
    role: Literal["owner", "operator", "viewer"],
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Give an account a role, in place of any that it had."""
    operator, found = open_tree(data_dir, tree)
    member = operator.set_member(found.id, account, role)
    report(member, as_json, member.summary)


@app.command()
def withdraw(tree: TreeName, account: str, data_dir: DataDir = None) -> None:
    """Take an account's role away."""
    operator, found = open_tree(data_dir, tree)
    named = matching(operator.members(found.id), account)
    if not named:
        fail(f"The tree has no member {account!r}; see `fedgrove tree members`.")
    member = named[0]
    operator.remove_member(found.id, member.id, was=member.role)
    typer.echo(f"{cell(member.name)} is no longer a member of {cell(found.name)}.")
    if member.is_admin:
        warn("as an admin of the server, they keep full access to the tree.")
