"""Replays the Dockerfile into a clean folder, which stands for the image's root."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from tests.deploy.tools import ROOT, output

DOCKERFILE = ROOT / "deploy/Dockerfile"


class Image:
    def __init__(self, root):
        self.root = root
        lines = DOCKERFILE.read_text().replace("\\\n", "").splitlines()
        steps = [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]
        self.steps = dict(steps)
        variables = self._inside(self.steps["ENV"]).replace("$PATH", os.defpath)
        self.env = dict(pair.split("=", 1) for pair in shlex.split(variables))
        self.entrypoint = json.loads(self.steps["ENTRYPOINT"])
        last_stage = max(index for index, step in enumerate(steps) if step[0] == "FROM")
        for instruction, value in steps[:last_stage]:
            self._replay(instruction, value)
        # Only what the last stage copies is kept, so nothing can lean on the sources.
        kept = [value.split()[1] for name, value in steps[last_stage:] if name == "COPY"]
        for path in (root / "src", *(root / "opt").iterdir()):
            if f"/{path.relative_to(root)}" not in kept:
                shutil.rmtree(path)

    def _inside(self, text):
        return text.replace("/opt/", f"{self.root}/opt/")

    def _replay(self, instruction, value):
        match instruction:
            case "WORKDIR":
                self._cwd = self.root / value.lstrip("/")
                self._cwd.mkdir(parents=True)
            case "COPY":
                *sources, target = value.split()
                allowed = (ROOT / ".dockerignore").read_text().splitlines()
                for source in sources:
                    assert f"!{source}" in allowed
                    copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                    copy(ROOT / source, self._cwd / target)
            case "RUN":
                base_python = Path(sys.base_prefix, "bin")
                env = {**os.environ, "PATH": f"{base_python}:{os.defpath}"}
                output("sh", "-c", self._inside(value), cwd=self._cwd, env=env)
            case _:
                assert instruction == "FROM"
