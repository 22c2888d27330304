"""Ties accounts to people at the OpenID provider, by issuer and subject and by nothing else."""

import secrets
from uuid import UUID

from asyncpg import UniqueViolationError

from fedgrove_api.auth import accounts
from fedgrove_api.auth.accounts import AccountAccess
from fedgrove_api.auth.provider import Identity
from fedgrove_backend.events.outbox import Transaction
from fedgrove_backend.federation import audit
from fedgrove_backend.settings import Settings
from fedgrove_schema.accounts import Account, SubjectChange, login_of
from fedgrove_schema.problems import Conflict

#: This leaves room in an account's name for a suffix.
_LONGEST_NAME = 180


async def lock(transaction: Transaction, subject: str) -> None:
    """Lock a subject, before any account. Two sign-ins at once must not make two accounts."""
    await transaction.sql.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", subject)


async def admit(transaction: Transaction, settings: Settings, identity: Identity) -> UUID | None:
    """Bring the person's account in line with their groups, and return it if they may come in."""
    sql = transaction.sql
    groups = (settings.oidc_admin_group, settings.oidc_user_group)
    group = next((each for each in groups if each in (identity.groups or ())), None)
    await lock(transaction, identity.subject)
    query = "SELECT id FROM operators WHERE issuer = $1 AND subject = $2 FOR NO KEY UPDATE"
    account_id = await sql.fetchval(query, identity.issuer, identity.subject)
    if account_id is None and group is None:
        return None
    account = await accounts.load(sql, account_id or await _create(transaction, identity, group))
    await _follow_admin_group(
        transaction, account, settings.oidc_admin_group in (identity.groups or ())
    )
    if account.admitted_by_group and group is None:
        await sql.execute("DELETE FROM sessions WHERE operator_id = $1", account.id)
        return None
    return account.id


async def assign(
    transaction: Transaction, managed: AccountAccess, issuer: str | None, change: SubjectChange
) -> Account:
    """Give an account a subject, or none. Its holder then needs no group to sign in."""
    await lock(transaction, change.subject)
    account, subject = await accounts.lock(transaction, managed.account.id), change.subject or None
    if subject and not issuer:
        raise Conflict("This server has no single sign-on; set FEDGROVE_OIDC_ISSUER first.")
    if change.was not in (None, account.subject or ""):
        raise accounts.changed_meanwhile(f"The subject of {account.name} has changed")
    issuer = issuer if subject else None
    same_person = (issuer, subject) == (account.issuer, account.subject)
    if same_person and not account.admitted_by_group:
        return account
    try:
        await transaction.sql.execute(
            """
            UPDATE operators SET issuer = $2, subject = $3, admitted_by_group = false WHERE id = $1
            """,
            *(account.id, issuer, subject),
        )
    except UniqueViolationError:
        raise Conflict(
            "Another account has that subject; an admin can disconnect or delete that one first."
        ) from None
    if not same_person:
        query = "DELETE FROM sessions WHERE operator_id = $1 AND by_provider"
        await transaction.sql.execute(query, account.id)
        await _follow_admin_group(transaction, account, is_member=False)
    if subject:
        await managed.audit(transaction, "account.connected", issuer=issuer, subject=subject)
    else:
        await managed.audit(transaction, "account.disconnected", subject=account.subject)
    return await accounts.load(transaction.sql, account.id)


async def _create(transaction: Transaction, identity: Identity, group: str | None) -> UUID:
    """Make an account with no role. If its name is taken it gets a suffix."""
    usable = (name.strip() for name in identity.names if name.isprintable() and login_of(name))
    name = wanted = next(usable, "user")[:_LONGEST_NAME].strip()
    while True:
        # `migrate` makes an admin of whoever is named admin, so no provider may choose that name.
        account_id: UUID | None = await transaction.sql.fetchval(
            """
            INSERT INTO operators (name, login, issuer, subject, admitted_by_group)
            SELECT $1, $2, $3, $4, true WHERE $2 <> 'admin'
            ON CONFLICT (login) DO NOTHING RETURNING id
            """,
            *(name, login_of(name), identity.issuer, identity.subject),
        )
        if account_id:
            break
        name = f"{wanted}-{secrets.token_hex(2)}"
    who = {"account_id": account_id, "account": name, "is_admin": False, "group": group}
    where = {"issuer": identity.issuer, "subject": identity.subject}
    await audit.record(transaction, None, "account.created", account_id, **who, **where)
    return account_id


async def _follow_admin_group(transaction: Transaction, account: Account, is_member: bool) -> None:
    """Grant admin rights to a member, and take from anyone else only those that the group gave."""
    if account.is_admin if is_member else not account.admin_by_group:
        return
    query = "UPDATE operators SET is_admin = $2, admin_by_group = $2 WHERE id = $1"
    await transaction.sql.execute(query, account.id, is_member)
    detail = {"account_id": account.id, "account": account.name, "is_admin": is_member}
    await audit.record(transaction, None, "account.changed", by_group=True, **detail)
