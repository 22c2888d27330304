"""The link that signs the stack's owner in to the dashboard."""

import asyncio
from typing import Any

import urllib3

#: The link's life is short, because it is printed and may end up in a log.
LINK_TTL_S = 900


class KeyRevoked(Exception):
    pass


async def sign_in_link(local_url: str, api_key: str) -> str | None:
    """Return None if the API cannot give one just now, which is no reason to stop serving."""
    headers = {"Authorization": f"Bearer {api_key}"}
    # The certificate need not be checked, because this process holds the listening socket.
    with urllib3.PoolManager(cert_reqs="CERT_NONE", headers=headers, timeout=20) as http:

        async def ask(method: str, path: str) -> Any:
            reply = await asyncio.to_thread(http.request, method, f"{local_url}/api/v1{path}")
            if reply.status == 401:
                raise KeyRevoked
            return reply.json()["data"]

        try:
            account = await ask("GET", "/account")
            link = await ask("POST", f"/accounts/{account['id']}/sign-in-links?ttl_s={LINK_TTL_S}")
        except urllib3.exceptions.HTTPError, KeyError:
            return None
    return str(link["url"])
