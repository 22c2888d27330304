"""The commands that save and restore the one-machine stack."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.options import DataDir
lazy from fedgrove_local import discovery
lazy from fedgrove_local.backups import restoring
lazy from fedgrove_local.backups.saving import save
lazy from fedgrove_local.folder import DataFolder

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="A new file, such as backup.tar.")],
    data_dir: DataDir = None,
) -> None:
    """Save the stack on this machine to one file. Rounds go on meanwhile."""

    folder = discovery.find(data_dir, or_default=True)
    manifest = save(folder, file)
    typer.echo(f"Saved {folder.path} in {file}, which holds secrets and uploads: keep it private.")
    if manifest.lost:
        typer.echo(
            f"Warning: {len(manifest.lost)} of its objects were already missing or damaged, such "
            f"as {manifest.lost[0]}, and are left out; check the stack's disk.",
            err=True,
        )


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="From `fedgrove backup`.")],
    data_dir: DataDir = None,
) -> None:
    """Fill a new data folder from a backup, ready for `fedgrove up`."""

    folder = DataFolder(data_dir)
    manifest = restoring.restore(file, folder)
    typer.echo(f"Restored the stack as it was at {manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC.")
    typer.echo(
        f"Next, at the address that leaves know (it served {manifest.url}): "
        f"fedgrove up --data-dir {shlex.quote(str(folder.path))}"
    )
