"""Replays the Dockerfile into a clean folder, which stands for the image's root."""

import json
import os
import shutil
import sys
from pathlib import Path

from dockerfile_parse import DockerfileParser

from tests.deploy.tools import ROOT, output

DOCKERFILE = ROOT / "deploy/Dockerfile"


class Image:
    def __init__(self, root):
        self.root = root
        with DOCKERFILE.open("rb") as file:
            parser = DockerfileParser(fileobj=file, parent_env={"PATH": os.defpath})
            steps = [(step["instruction"], step["value"]) for step in parser.structure]
            self.env = {name: self._inside(value) for name, value in parser.envs.items()}
        self.steps = dict(steps)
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
                assert instruction in ("FROM", "COMMENT")
