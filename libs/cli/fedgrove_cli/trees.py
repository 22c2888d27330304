"""The commands for trees."""

import typer

from fedgrove_cli.connection import connect, matching
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import cell, fail, report, show

app = typer.Typer(name="tree", help="Projects, which hold branches.", no_args_is_help=True)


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
    show(trees, as_json, ["name", "id", "created_at"], "No trees yet: `fedgrove tree create NAME`.")
