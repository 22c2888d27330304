"""A proxy hangs up on its caller if it is answered early, so it is answered last."""

import http.client
import select
from urllib.parse import urlsplit

import pytest

HEAD, REST = bytes(100), bytes(3_000_000)


@pytest.mark.parametrize("proxied", [True, False])
def test_an_upload_that_is_turned_away(stack, proxied):
    connection = http.client.HTTPConnection(urlsplit(stack.access.url).netloc, timeout=60)
    headers = {"Content-Length": str(len(HEAD + REST))}
    headers |= {"X-Forwarded-For": "127.0.0.1"} if proxied else {}
    connection.request("POST", "/api/v1/file/upload", HEAD, headers)
    if proxied:
        assert not select.select([connection.sock], [], [], 0.3)[0]
        connection.send(REST)
    assert connection.getresponse().status == 401
    connection.close()
