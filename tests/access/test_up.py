"""`fedgrove up` lets its owner in, even one who has revoked their own key."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from fedgrove import Operator, Unauthorized
from fedgrove_local.spawning import signal_when_orphaned
from tests.support.command import FEDGROVE
from tests.support.federation import data
from tests.support.visitor import Visitor

pytestmark = pytest.mark.slow


@contextmanager
def printed_link(folder):
    command = [FEDGROVE, "up", f"--data-dir={folder}", "--port=0", "--unlisted"]
    orphaned = signal_when_orphaned(signal.SIGTERM)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=orphaned) as up:
        try:
            yield next(line.split()[-1] for line in up.stdout if "dashboard" in line)
        finally:
            up.terminate()
            up.communicate()


@pytest.mark.timeout(400)
def test_the_printed_link_signs_in_and_a_revoked_key_is_replaced(tmp_path):
    with printed_link(tmp_path), Operator.from_file(tmp_path / "operator.json") as operator:
        operator.revoke_key(next(operator.api_keys()).id)
        with pytest.raises(Unauthorized):
            operator.account()
    with printed_link(tmp_path) as link, Operator.from_file(tmp_path / "operator.json") as operator:
        browser = Visitor(link.partition("/sign-in")[0])
        data(browser.try_link(link))
        assert browser.is_signed_in()
        assert operator.account().is_admin
