"""The code and the message in docs/tables.md."""

from datetime import date

from tests.support.pages import code_blocks
from tests.tables.files import HEADER, PATIENTS, text


def test_the_example(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("name,age,admitted,ward\nAda,63,2020-01-31,a\nBo,0,?,b\n")
    exec(*code_blocks("tables.md", "python"), scope := {})
    assert scope["records"].rows() == [(63, date(2020, 1, 31), "a"), (None, None, "b")]


def test_the_message(saved, cli):
    path = saved(text([HEADER, *PATIENTS, [None, 1980, None]]))
    (shown,) = code_blocks("tables.md", "text")
    assert " ".join(shown.split()) in cli.error("describe", path, "--columns=age", "--dry-run")
