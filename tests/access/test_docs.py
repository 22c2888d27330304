"""Runs the commands in the pages on security and the dashboard."""

import re
import shlex
import uuid
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "at_last"), [("security", "member.set  by admin"), ("dashboard", "/sign-in/link#")]
)
def test_the_commands_of_a_page_run(cli, name, at_last):
    page = (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text()
    (script,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    script = re.sub("oncology|maria", rf"\g<0>-{uuid.uuid4().hex[:8]}", script)
    printed = [cli(*shlex.split(line)[1:]) for line in script.splitlines()]
    assert at_last in printed[-1]
