"""Both clients train through a rehearsal's gateway while every replica is replaced."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from fedgrove import APIConfig, Operator
from tests.support.waiting import eventually

SERVICE_MB = 250


def connect(rehearsal):
    url, api_key = rehearsal.access.url, rehearsal.access.api_key
    return Operator(url, api_key, APIConfig(ca_file=rehearsal.ca, proxies={}))


def make_branch(operator, status="start"):
    """Return a new branch's id, and the credentials of its two leaves."""
    service = {"current": "average", "files_per_aggregation": 2}
    service |= {"input_expiry_time_s": 600, "results_expiry_time_s": 600}
    tree = operator.create_tree(f"tree-{os.urandom(4).hex()}")
    branch = operator.create_branch(tree.id, "branch", service)
    operator.set_run(branch.id, status)
    return branch.id, [operator.create_leaf(branch.id, name) for name in ("one", "two")]


class Pair:
    """A leaf of each client, in a branch of their own."""

    def __init__(self, rehearsal, operator, folder, values):
        folder.mkdir()
        self._operator, self._folder, self._scripts = operator, folder, {}
        self._branch, leaves = make_branch(operator)
        env = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(rehearsal.ca))
        script = [sys.executable, "-P", Path(__file__).with_name("leaf.py")]
        for kind, leaf, shift in zip(("fedgrove", "branchkey"), leaves, "02", strict=True):
            (folder / f"{kind}.json").write_text(leaf.model_dump_json())
            with (folder / f"{kind}.log").open("w") as log:
                command = [*script, kind, f"{kind}.json", shift, str(values)]
                self._scripts[kind] = subprocess.Popen(
                    command, cwd=folder, env=env, stdout=log, stderr=log
                )

    def rounds(self):
        """Return the fewest rounds that a leaf has begun, having checked that none has failed."""
        logs = {kind: (self._folder / f"{kind}.log").read_text() for kind in self._scripts}
        for kind, script in self._scripts.items():
            assert not script.poll(), logs[kind][-3000:]
        return min(log.count("training\n") for log in logs.values())

    def await_rounds(self, more):
        wanted = self.rounds() + more
        eventually(lambda: self.rounds() >= wanted, 120)

    def wind_up(self):
        (self._folder / "enough").touch()

    def finish(self):
        scripts = self._scripts.values()
        eventually(lambda: self.rounds() and all(each.poll() == 0 for each in scripts), 400)
        statuses = [each.status for each in self._operator.aggregations(self._branch)]
        assert statuses == ["complete"] * self.rounds()

    def close(self):
        for script in self._scripts.values():
            script.kill()
            script.wait()


def train_through_restarts(rehearsal, folder):
    originals = list(rehearsal.replicas)
    read_mb = {each: each.read_mb() for each in originals if each.service == "api"}
    with connect(rehearsal) as operator, contextlib.ExitStack() as stack:
        small, large = (
            stack.enter_context(contextlib.closing(Pair(rehearsal, operator, folder / name, size)))
            for name, size in (("small", 25_000), ("large", 100_000_000))  # 100 KB and 400 MB
        )
        large.wind_up()
        eventually(small.rounds, 120)
        # The first to go is in the middle of a large upload.
        (busy, *_) = eventually(
            lambda: [api for api, mb in read_mb.items() if api.read_mb() > mb + 100], 120
        )
        waves = sorted((originals[:4], originals[4:]), key=lambda wave: busy not in wave)
        for one_of_each_service in waves:
            _check_memory(rehearsal)
            rehearsal.replace(one_of_each_service)
            small.await_rounds(2)
        small.wind_up()
        small.finish()
        large.finish()
    _check_memory(rehearsal)
    assert not set(originals) & set(rehearsal.replicas)


def _check_memory(rehearsal):
    """So nothing on the way holds an upload whole."""
    peaks = [(part.service, part.peak_mb()) for part in (rehearsal.gateway, *rehearsal.replicas)]
    assert max(mb for _, mb in peaks) < SERVICE_MB, peaks
