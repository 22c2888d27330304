"""Records what a release stores, as a snapshot that `test_upgrade.py` opens.

    python -m tests.releases.record BIN VERSION

BIN is the `bin` folder of an environment in which that release is installed. A snapshot holds a
stopped data folder, a backup, credentials files, a FedRecon state, and the release's own answers
to the operator API. Its secrets were generated for it, and open nothing else.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from fedgrove_local.background import LocalStack
from fedgrove_local.folder import DataFolder
from tests.support.federation import api, data
from tests.support.servers import sql
from tests.support.waiting import START_S, eventually

FOLDER = Path(__file__).parent
#: These change as soon as anyone uses the stack.
_VOLATILE = ("connected", "last_seen_at", "last_used_at")


def read_everything(access):
    """Return the operator API's answers by path, as far as they come from what is stored."""
    answers = {}
    with api(access.url, access.api_key) as http:

        def read(path):
            rows = data(http.get(path))
            answers[path] = [{k: v for k, v in row.items() if k not in _VOLATILE} for row in rows]
            return rows

        for account in read("/accounts"):
            read(f"/accounts/{account['id']}/keys")
        for tree in read("/trees"):
            read(f"/trees/{tree['id']}/members")
            read(f"/trees/{tree['id']}/audit")
        for branch in read("/branches"):
            for part in ("leaves", "aggregations", "fields", "metrics"):
                read(f"/branches/{branch['id']}/{part}")
        read("/audit?type=account")
    return answers


def _record(release, work):
    stack, command = LocalStack(DataFolder(work / "data")), release / "fedgrove"
    with subprocess.Popen([command, "up", "--data-dir=data", "--port=0"], cwd=work) as up:
        try:
            eventually(lambda: (running := stack.folder.running()) and running.ready, START_S)
            subprocess.run([release / "python", FOLDER / "study.py"], cwd=work, check=True)
            # The longest expiry that can be set would make the test fail in ten years.
            for table in ("lanes", "uploads"):
                sql(stack, f"UPDATE {table} SET expires_at = expires_at + interval '100 years'")
            subprocess.run(
                [command, "backup", "backup.tar", "--data-dir=data"], cwd=work, check=True
            )
            answers = read_everything(stack.access)
        finally:
            up.terminate()
    (work / "answers.json").write_text(json.dumps(answers))
    # Every start wipes the broker's data, and nothing reads the logs.
    for unused in ("scratch", "data/rabbitmq/data", "data/logs"):
        shutil.rmtree(work / unused)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fedgrove") as work:
        _record(Path(sys.argv[1]).absolute(), Path(work))
        with tarfile.open(FOLDER / f"{sys.argv[2]}.tar.zst", "w:zst", level=22) as snapshot:
            snapshot.add(work, ".", filter=_without_owner)
