import runpy
import subprocess
import sys

from tests.support.pages import ROOT


def test_the_reference_pages_say_what_the_code_says():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make docs`"


def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "fedgrove up" in (tmp_path / "tutorial/index.html").read_text()
