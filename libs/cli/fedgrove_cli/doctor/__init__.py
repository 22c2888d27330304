"""`fedgrove doctor`: finds what stands between a leaf or an operator and a working round."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.doctor.findings import Finding
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import cell, print_json

app = typer.Typer()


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
    from fedgrove import APIConfig, Credentials
    from fedgrove_cli.doctor import callers

    config = APIConfig(ssl=not plain_http, ca_file=ca_file, outage_s=0)

    def deployment() -> Iterator[Finding]:
        url, api_key = os.environ.get("FEDGROVE_URL"), os.environ.get("FEDGROVE_API_KEY", "")
        settings: dict[str, str] | None = {} if os.environ.get("FEDGROVE_DATABASE_URL") else None
        if data_dir or not (url or settings is not None):
            from fedgrove_local import discovery

            folder = discovery.find(data_dir)
            if not (running := folder.running()):
                yield Finding("stack", "fail", "It is not running; start `fedgrove up`.")
                return
            access = folder.operator_access()
            url, api_key, settings = access.url, access.api_key, running.settings
        if settings is not None:
            from fedgrove_cli.doctor import servers

            yield from servers.examine(settings)
        if url:
            yield from callers.as_operator(url, api_key, config)

    found = []
    leaf = credentials and Credentials.from_file(credentials)
    for finding in callers.as_leaf(leaf, config) if leaf else deployment():
        found.append(finding)
        if not as_json:
            typer.echo(f"{finding.status:<5} {finding.check:<12} {cell(finding.detail)}")
    if as_json:
        print_json(found)
    if any(finding.status == "fail" for finding in found):
        raise typer.Exit(1)
