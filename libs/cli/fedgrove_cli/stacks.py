"""The commands for the one-machine stack."""

from pathlib import Path
from typing import Annotated
lazy import logging

import typer

from fedgrove_cli import doctor
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import fail, show
lazy from fedgrove_local import discovery, stack
lazy from fedgrove_local.endpoint import Endpoint
lazy from fedgrove_local.folder import DataFolder

app = typer.Typer()
app.add_typer(doctor.app)


@app.command()
def up(
    data_dir: DataDir = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8642,
    replicas: Annotated[int, typer.Option(min=1, max=32, help="Of each service.")] = 1,
    public_url: Annotated[
        str | None, typer.Option(envvar="FEDGROVE_PUBLIC_URL", help="The URL that leaves use.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve TLS with this certificate and its chain, as PEM.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A proxy in front ends TLS.")
    ] = False,
    listed: Annotated[bool, typer.Option("--listed/--unlisted", hidden=True)] = True,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the whole platform on this machine, until Ctrl-C."""

    folder = DataFolder(data_dir)
    public_url = public_url and public_url.strip().rstrip("/")
    endpoint = Endpoint(host, port, public_url, tls_cert, tls_key, behind_proxy)

    def announce(own_url: str, link: str | None) -> None:
        url = public_url or own_url
        typer.echo(f"Fedgrove is serving at {url}, with its data and logs in {folder.path}")
        if link:
            typer.echo(f"Open the dashboard: {link}")
            typer.echo("That link works once, and not for long; `fedgrove sign-in` prints another.")
        typer.echo("Next, in another terminal: fedgrove branch create --help")

    logging.basicConfig(format="%(asctime)s %(message)s")
    typer.echo("Starting PostgreSQL, RabbitMQ, MinIO and the services...")
    stack.up(stack.Options(folder, endpoint, replicas, listed, parent), announce)


@app.command()
def status(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the processes of the stack on this machine."""

    folder = discovery.find(data_dir)
    running = folder.running() or fail(f"Nothing is running in {folder.path}; start `fedgrove up`.")
    alive = [part for part in running.parts if part.alive()]
    rows = [{"name": name, "pid": part.pid} for part in alive for name in part.names]
    show(rows, as_json)
