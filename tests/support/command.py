"""Runs the `fedgrove` command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

FEDGROVE = str(Path(sys.executable).with_name("fedgrove"))


class Command:
    def __init__(self, cwd, **env):
        self.cwd, self.env = cwd, {**os.environ, **env}

    def run(self, *arguments):
        return subprocess.run(
            [FEDGROVE, *map(str, arguments)],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )

    def __call__(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        """Return the one line with which a command fails."""
        done = self.run(*arguments)
        assert done.returncode == 1, done.stdout + done.stderr
        assert len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr
