"""Runs the commands in docs/security.md."""

import re
import shlex
import uuid
from pathlib import Path


def test_the_commands_of_the_page_run(cli):
    page = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
    (script,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    script = re.sub("oncology|maria", rf"\g<0>-{uuid.uuid4().hex[:8]}", script)
    printed = [cli(*shlex.split(line)[1:]) for line in script.splitlines()]
    assert "member.set  by admin" in printed[-1]
