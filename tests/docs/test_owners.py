"""The rules of the architecture page that import-linter cannot see, because they are about SQL."""

import re

import pytest

from tests.support.pages import ROOT

SOURCES = [path for top in ("libs", "services", "deploy") for path in (ROOT / top).rglob("*.py")]


@pytest.mark.parametrize(
    ("statement", "owner"),
    [
        (r"(INSERT INTO|DELETE FROM)\s+lanes\b|UPDATE lanes SET status", "federation/lanes.py"),
        (r"UPDATE lanes SET (kept = 'operator'|expires_at|lost|result)", "federation/retention.py"),
        (r"(INSERT INTO|UPDATE|DELETE FROM)\s+garbage\b", "federation/garbage.py"),
        (r"jsonb_path_query\(run_state|SET stored\b", "federation/objects.py"),
    ],
)
def test_one_module_holds_these_statements(statement, owner):
    (holder,) = [path for path in SOURCES if re.search(statement, path.read_text())]
    assert holder.full_match(f"**/fedgrove_backend/{owner}")
