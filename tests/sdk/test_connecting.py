import json
import socket
import subprocess
import sys

import pytest

import fedgrove
from fedgrove import APIConfig, Client, Operator


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_credentials_file_is_read_as_any_editor_saves_it(federation, tmp_path, encoding):
    branch, file = federation(1), tmp_path / "leaf.json"
    file.write_text(json.dumps(branch.leaves[0].credentials, indent=2), encoding, newline="\r\n")
    with Client(file) as client:
        assert (client.branch_id, client.run_status) == (branch.id, "start")
        assert client.credentials.session_token not in repr(client.credentials)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ("[]", "not a JSON object"),
        ('{"url": ""}', "lack id"),
        ('{"url": "", "api_key": ""}', "an operator's"),
        ('{"name": "Zürich"}', "save it as UTF-8"),
    ],
)
def test_the_wrong_file_is_named_for_what_it_is(tmp_path, text, message):
    (tmp_path / "leaf.json").write_text(text, "cp1252")
    with pytest.raises(fedgrove.InvalidInput, match=message):
        Client(tmp_path / "leaf.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_operators_file_is_read_as_any_editor_saves_it(stack, tmp_path, encoding):
    (file := tmp_path / "operator.json").write_text(stack.access.model_dump_json(), encoding)
    with Operator.from_file(file) as operator:
        assert operator.account().is_admin


def test_a_wrong_token_or_url_is_explained(federation, stack):
    credentials = federation(1).leaves[0].credentials
    with pytest.raises(fedgrove.Unauthorized, match="credentials file"):
        Client(credentials | {"session_token": "stale"})
    with pytest.raises(fedgrove.ServerError, match="not as Fedgrove"):
        Client(credentials, APIConfig(host=stack.running.settings["FEDGROVE_STORAGE_URL"]))
    with pytest.raises(fedgrove.InvalidInput, match="have no `url`"):
        Client(credentials | {"url": None})
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(fedgrove.Unreachable, match="refused"):
            Client(credentials, APIConfig(host=f"http://127.0.0.1:{unused.getsockname()[1]}"))


def test_the_sdk_imports_nothing_of_the_servers():
    program = "import sys, fedgrove; fedgrove.Client; fedgrove.Operator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"fastapi", "asyncpg", "aio_pika", "minio", "torch", "pandas"} & set(loaded)
