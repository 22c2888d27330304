"""Runs the commands in the pages on security and the dashboard."""

import re
import shlex
import uuid

import pytest

from tests.support.pages import code_blocks


@pytest.mark.parametrize(
    ("name", "at_last"), [("security", "member.set  by admin"), ("dashboard", "/sign-in/link#")]
)
def test_the_commands_of_a_page_run(cli, name, at_last):
    (script,) = code_blocks(f"{name}.md", "sh")
    script = re.sub("oncology|maria", rf"\g<0>-{uuid.uuid4().hex[:8]}", script)
    printed = [cli(*shlex.split(line)[1:]) for line in script.splitlines()]
    assert at_last in printed[-1]
