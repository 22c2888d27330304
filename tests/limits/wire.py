"""Requests written by hand, which may stop halfway."""

import http.client
import json

_FORM = (
    b'--b\r\nContent-Disposition: form-data; name="data"\r\n\r\n{"metadata": "{}"}\r\n'
    b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
)


def head(method, path, leaf=None, **headers):
    if leaf:
        headers["Authorization"] = leaf.http.headers["Authorization"]
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"{method} /api/v1{path} HTTP/1.1", "Host: x", *lines, "", ""]).encode()


def upload(leaf, content):
    body = _FORM + content + b"\r\n--b--\r\n"
    kind = "multipart/form-data; boundary=b"
    return head("POST", "/file/upload", leaf, Content_Type=kind, Content_Length=len(body)) + body


def answer(connection):
    """Return the status and, for a failure, its code."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read()).get("code")


def bytes_until_closed(connection):
    count = 0
    try:
        while piece := connection.recv(2**20):
            count += len(piece)
    except ConnectionResetError:
        pass
    return count
