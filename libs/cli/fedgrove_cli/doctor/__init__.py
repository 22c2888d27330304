"""`fedgrove doctor`: finds what stands between a leaf or an operator and a working round."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.connection import named_server
from fedgrove_cli.doctor.check_result import CheckResult
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import cell, print_json
lazy from fedgrove import APIConfig, Credentials
lazy from fedgrove_cli.doctor import callers, servers
lazy from fedgrove_local import discovery
lazy from fedgrove_schema.operator_api import OperatorAccess

app = typer.Typer()

_NOTHING_TO_CHECK = (
    "None is running here; give a leaf's credentials file, set FEDGROVE_URL, or start "
    "`fedgrove up`."
)


@app.command()
def doctor(
    credentials: Annotated[
        Path | None,
        typer.Argument(
            envvar="FEDGROVE_CREDENTIALS", help="A leaf's file, to check its path to the server."
        ),
    ] = None,
    ca_file: Annotated[Path | None, typer.Option(help="A private CA's certificate.")] = None,
    plain_http: Annotated[
        bool, typer.Option("--plain-http", help="Allow http:// to another machine.")
    ] = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Check a deployment, or a leaf's path to it, and say what to fix."""

    config = APIConfig(ssl=not plain_http, ca_file=ca_file, outage_s=0)

    found = []
    leaf = credentials and Credentials.from_file(credentials)
    for result in callers.as_leaf(leaf, config) if leaf else _deployment(data_dir, config):
        found.append(result)
        if not as_json:
            typer.echo(f"{result.status:<5} {result.check:<12} {cell(result.detail)}")
    if as_json:
        print_json(found)
    if any(result.status == "fail" for result in found):
        raise typer.Exit(1)


def _deployment(data_dir: Path | None, config: APIConfig) -> Iterator[CheckResult]:

    url, api_key = named_server()
    settings: dict[str, str] | None = {} if os.environ.get("FEDGROVE_DATABASE_URL") else None
    if data_dir or not (url or settings is not None):
        if not (stack := _local_stack(data_dir)):
            yield CheckResult("stack", "fail", _NOTHING_TO_CHECK)
            return
        access, settings = stack
        url, api_key = access.url, access.api_key
    if settings is not None:
        yield from servers.examine(settings)
    if url:
        yield from callers.as_operator(url, api_key, config)


def _local_stack(data_dir: Path | None) -> tuple[OperatorAccess, dict[str, str]] | None:
    if not find_spec("asyncpg"):  # A site has only the SDK.
        return None

    folder = discovery.find(data_dir, or_default=True)
    running = folder.running()
    return (folder.operator_access(), running.settings) if running else None
