import re
import runpy
import shutil
import subprocess
import sys

from tests.support.pages import ROOT


def test_the_reference_pages_say_what_the_code_says():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make docs`"


def test_the_site_builds_unless_a_link_is_broken(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)

    def build():
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = build()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Start the platform" in (tmp_path / "site/tutorial/index.html").read_text()
    (tmp_path / "docs/index.md").write_text("[Gone](tutorial.md#no-such-section)")
    assert build().returncode != 0


def test_every_page_is_in_the_sites_navigation():
    listed = re.findall(r'"(\S+\.md)"', (ROOT / "zensical.toml").read_text())
    assert {ROOT / "docs" / name for name in listed} == set((ROOT / "docs").rglob("*.md"))
