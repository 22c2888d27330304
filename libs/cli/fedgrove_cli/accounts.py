"""The commands for accounts and their API keys. No secret is ever an argument."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedgrove_cli.confirming import Sure, confirm
from fedgrove_cli.connection import choose, connect, matching
from fedgrove_cli.options import AsJson, DataDir
from fedgrove_cli.output import cell, report, show, warn
lazy from fedgrove import Operator
lazy from fedgrove_schema.accounts import NEW_INSTALLED_KEY, Account, SignInLink

app = typer.Typer()
accounts = typer.Typer(name="account", help="Operators' accounts.", no_args_is_help=True)
keys = typer.Typer(name="key", help="API keys.", no_args_is_help=True)
app.add_typer(accounts)
app.add_typer(keys)

Whose = Annotated[str | None, typer.Option(help="Another's account, if you are an admin.")]


@app.command("sign-in")
def sign_in(account: Whose = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Print a link that signs you in to the dashboard, once."""
    operator, found = _open_account(data_dir, account)
    link = operator.sign_in_link(found.id)
    report(link, as_json, invitation(link))


@accounts.command()
def create(
    name: str,
    admin: Annotated[bool, typer.Option("--admin", help="Manages accounts and trees.")] = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Add an operator, and print the link with which they first sign in."""
    operator = connect(data_dir)
    account = operator.create_account(name, is_admin=admin)
    link = operator.sign_in_link(account.id)
    text = f"Created the account {cell(account.name)}.\n{invitation(link)}"
    if not admin:
        text += f"\nNext: fedgrove tree grant TREE {shlex.quote(account.name)} viewer"
    report(account.model_dump() | {"sign_in": link}, as_json, text)


@accounts.command("list")
def list_accounts(data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the operators."""
    columns = ["name", "id", "is_admin", "has_password", "subject"]
    show(list(connect(data_dir).accounts()), as_json, columns)


@accounts.command()
def password(account: Whose = None, data_dir: DataDir = None) -> None:
    """Set a password for the dashboard, from a prompt or a line of standard input."""
    operator, found = _open_account(data_dir, account)
    if sys.stdin.isatty():
        chosen = typer.prompt("New password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        chosen = sys.stdin.readline().rstrip("\r\n")
    operator.set_password(chosen, found.id)
    typer.echo(f"Set the password of {cell(found.name)}.")


@accounts.command()
def admin(
    name: str,
    remove: Annotated[bool, typer.Option("--remove", help="Make them no longer one.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Make an operator an admin, who manages accounts and owns every tree."""
    operator, found = _open_account(data_dir, name)
    operator.set_admin(found.id, not remove)
    typer.echo(f"{cell(found.name)} is {'not ' if remove else ''}an admin.")
    if remove and found.admin_by_group:
        warn(
            "take them out of the provider's group too, or their next sign-in makes them one again."
        )


@accounts.command("connect")
def connect_subject(
    name: str,
    subject: Annotated[str, typer.Argument(help="Their `sub` claim at the provider.")],
    data_dir: DataDir = None,
) -> None:
    """Let a person at the OpenID provider sign in to an account."""
    operator, found = _open_account(data_dir, name)
    account = operator.set_subject(found.id, subject)
    typer.echo(f"{cell(account.name)} signs in as the subject {cell(account.subject)}.")


@accounts.command()
def disconnect(name: str, data_dir: DataDir = None) -> None:
    """End single sign-on for an account, and the sessions that it began."""
    operator, found = _open_account(data_dir, name)
    operator.set_subject(found.id, None)
    typer.echo(f"{cell(found.name)} has no single sign-on.")


@accounts.command()
def delete(name: str, yes: Sure = False, data_dir: DataDir = None) -> None:
    """Remove an operator, with their keys and roles. Their trees stay."""
    operator, found = _open_account(data_dir, name)
    if found.trees_owned_alone:
        warn(
            f"It is the only owner of {found.trees_owned_alone} of its trees, which only admins "
            "could then manage; `fedgrove tree grant` gives a tree another."
        )
    if any(key.is_installed for key in operator.api_keys(found.id)):
        warn(_without_installed_key())
    confirm(f"This deletes the account {cell(found.name)}, with its keys and roles.", yes)
    operator.delete_account(found.id)
    typer.echo(f"Deleted the account {cell(found.name)}.")


@keys.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="What it is for.")],
    account: Whose = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, for FEDGROVE_API_KEY. It cannot be had again."""
    operator, found = _open_account(data_dir, account)
    key = operator.create_key(name, found.id)
    report(key, as_json, key.api_key)


@keys.command("list")
def list_keys(account: Whose = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """List the keys that work."""
    operator, found = _open_account(data_dir, account)
    show(list(operator.api_keys(found.id)), as_json, ["name", "id", "created_at", "last_used_at"])


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its name or id.")],
    account: Whose = None,
    data_dir: DataDir = None,
) -> None:
    """End a key at once."""
    operator, found = _open_account(data_dir, account)
    chosen = choose(list(operator.api_keys(found.id)), key, "key")
    if chosen.is_installed:
        warn(_without_installed_key())
        confirm("This revokes the installed key.", sure=not sys.stdin.isatty())
    operator.revoke_key(chosen.id, found.id)
    typer.echo(f"Revoked the key {cell(chosen.name)}.")


def invitation(link: SignInLink) -> str:
    return f"This link signs in to the dashboard once, until {cell(link.expires_at)}:\n  {link.url}"


def _without_installed_key() -> str:
    return (
        "Commands on the server use the installed key, and will stop working, `fedgrove sign-in` "
        f"included; {NEW_INSTALLED_KEY}."
    )


def _open_account(data_dir: Path | None, name: str | None) -> tuple[Operator, Account]:
    operator = connect(data_dir)
    own = operator.account()
    if name is None or (not own.is_admin and matching([own], name)):
        return operator, own
    return operator, choose(list(operator.accounts()), name, "account")
