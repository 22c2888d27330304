"""Holds a service at a chosen write, by a trigger that waits for a lock of the test's."""

import asyncio
import secrets

import asyncpg

from tests.support.waiting import eventually

_WAITERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = $1 AND NOT granted"


class Gates:
    def __init__(self, stack):
        self._runner = asyncio.Runner()
        url = stack.running.settings["FEDGROVE_DATABASE_URL"]
        self._connection = self._runner.run(asyncpg.connect(url))

    def sql(self, query, *arguments):
        return self._runner.run(self._connection.fetch(query, *arguments))

    def trigger(self, branch_id, moment, action, when="true", deferred=False):
        """Run PL/pgSQL at a `moment`, such as `AFTER INSERT ON uploads`, on one branch's rows."""
        name = f"test_{secrets.token_hex(6)}"
        self.sql(
            f"""
            CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {action}; RETURN NEW; END $$
            """
        )
        kind, timing = ("CONSTRAINT", "INITIALLY DEFERRED") if deferred else ("", "")
        self.sql(
            f"""
            CREATE {kind} TRIGGER {name} {moment} {timing} FOR EACH ROW
            WHEN (NEW.branch_id = '{branch_id}' AND {when}) EXECUTE FUNCTION {name}()
            """
        )

    def shut(self, branch_id, write, when="true"):
        """Hold each transaction that makes this write, just as it asks to commit."""
        key = secrets.randbelow(2**31)
        self.sql("SELECT pg_advisory_lock($1)", key)
        wait = f"PERFORM pg_advisory_xact_lock_shared({key})"
        self.trigger(branch_id, f"AFTER {write}", wait, when, deferred=True)
        return Gate(self.sql, key)

    def close(self):
        self._runner.run(self._connection.close())
        self._runner.close()


class Gate:
    def __init__(self, sql, key):
        self._sql, self._key = sql, key

    def is_holding(self):
        return bool(self._sql(_WAITERS, self._key))

    def await_arrival(self):
        eventually(self.is_holding)

    def roll_back(self):
        """Undo what is held, as if its service had died a moment earlier."""
        self._sql(f"SELECT pg_terminate_backend(pid, 30000) FROM ({_WAITERS}) AS held", self._key)

    def open(self):
        """Let what is held commit, even if its service has died meanwhile."""
        self._sql("SELECT pg_advisory_unlock($1)", self._key)
