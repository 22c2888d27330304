"""The database, for tests that have a browser open."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import servers


def sql(stack, query, *arguments):
    """Run a query in another thread, because the browser's event loop occupies this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(servers.sql, stack, query, *arguments).result()
