"""A branch with leaves on the real stack, and the ways that tests drive it."""

import base64
import hashlib
import io
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from fedgrove import Client
from tests.support.waiting import eventually

ENDED = ("complete", "refused", "failed", "voided", "expired", "dropped", "replaced", "stale")
_TLS = httpx.create_ssl_context()  # Slow to make, and never used.


def api(url, credential=None, trust=None):
    headers = {"Authorization": f"Bearer {credential}"} if credential else {}
    return httpx.Client(
        base_url=f"{url}/api/v1", headers=headers, timeout=60, trust_env=False, verify=trust or _TLS
    )


def data(response, status=200):
    assert response.status_code == status, response.text
    return response.json()["data"]


def failure(response, status):
    """Return an error's body, having checked its form."""
    assert response.status_code == status, response.text
    body = response.json()
    assert body.keys() == {"error", "code"}
    return body


def npz(*layers, weighting=1.0, compressed=False, **fields):
    """Return an archive as NumPy itself writes it."""
    entries = {f"layer_{index}": layer for index, layer in enumerate(layers)} | fields
    if weighting is not None:
        entries["weighting"] = np.asarray(weighting)
    file = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(file, **entries)
    return file.getvalue()


def load(content):
    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)


def digest(content):
    return f"sha256={base64.b64encode(hashlib.sha256(content).digest()).decode()}"


def in_parallel(work, *columns):
    """Call `work` on each row of the columns, all at once."""
    with ThreadPoolExecutor(len(columns[0])) as threads:
        return list(threads.map(work, *columns))


class Leaf:
    """A leaf that speaks plain HTTP, with none of the SDK's code."""

    def __init__(self, credentials):
        self.credentials, self.id = credentials, credentials["id"]
        self.http = api(credentials["url"], f"{self.id}:{credentials['session_token']}")

    def client(self, **options):
        return Client(self.credentials, **options)

    def post(self, content, headers=None, **metadata):
        metadata = {"timestamp": uuid.uuid4().hex, "file_digest": digest(content), **metadata}
        form = {"leaf_name": self.credentials["name"], "metadata": json.dumps(metadata)}
        return self.http.post(
            "/file/upload",
            data={"data": json.dumps(form)},
            files={"file": ("upload.npz", content)},
            headers=headers,
        )

    def upload(self, content, **options):
        return data(self.post(content, **options), 201)["file_id"]

    def status(self, file_id):
        return data(self.http.get(f"/file/{file_id}"))["status"]

    def outcome(self, file_id):
        """Wait until the upload's round has ended."""

        def ended():
            outcome = data(self.http.get(f"/file/{file_id}", params={"wait": 5}))
            return outcome if outcome["status"] in ENDED else None

        return eventually(ended)

    def link(self, aggregation_id):
        return data(self.http.get(f"/file/download/{aggregation_id}"))["download_url"]

    def download(self, aggregation_id):
        response = httpx.get(self.link(aggregation_id), trust_env=False, verify=_TLS, timeout=60)
        assert response.status_code == 200, response.text
        return response.content

    def result(self, file_id):
        outcome = self.outcome(file_id)
        assert outcome["status"] == "complete", outcome
        return load(self.download(outcome["aggregation_id"]))


class Federation:
    def __init__(self, access, leaves=2, *, start=True, model_config=None, **service):
        self.url, self.http = access.url, api(access.url, access.api_key)
        self.name = f"branch-{uuid.uuid4().hex[:8]}"
        self.service = {
            "current": "average",
            "files_per_aggregation": leaves,
            "input_expiry_time_s": 600,
            "results_expiry_time_s": 600,
            **service,
        }
        self.tree_id = data(self.http.post("/trees", json={"name": f"tree-{self.name}"}), 201)["id"]
        body = {"name": self.name, "service": self.service}
        body |= {} if model_config is None else {"model_config": model_config}
        self.id = data(self.http.post(f"/trees/{self.tree_id}/branches", json=body), 201)["id"]
        self.path = f"/branches/{self.id}"
        self.leaves = []
        for index in range(leaves):
            self.add_leaf(f"site-{index}")
        if start:
            self.set_run("start")

    def add_leaf(self, name):
        self.leaves.append(
            Leaf(data(self.http.post(f"{self.path}/leaves", json={"name": name}), 201))
        )
        return self.leaves[-1]

    def clients(self, **options):
        return [leaf.client(**options) for leaf in self.leaves]

    def set_run(self, status):
        return data(self.http.put(f"{self.path}/run", json={"status": status}))

    def get(self, part="", **query):
        """Read one of the branch's operator routes, such as `/audit`."""
        return data(self.http.get(f"{self.path}{part}", params=query))

    def waiting(self):
        """Return how many uploads count in the open round."""
        return sum(leaf["uploaded"] for leaf in self.get("/leaves", limit=1000))

    def await_uploads(self, count):
        eventually(lambda: self.waiting() == count)

    def send(self, *archives):
        """Upload one archive from each leaf in turn, and return the last one's outcome."""
        for leaf, archive in zip(self.leaves, archives, strict=False):
            file_id = leaf.upload(archive)
        return leaf.outcome(file_id)

    def round(self, *archives):
        outcome = self.send(*archives)
        assert outcome["status"] == "complete", outcome
        return load(self.leaves[0].download(outcome["aggregation_id"]))

    def refusal(self, *archives):
        """Return the audit entry of a round that must be refused."""
        outcome = self.send(*archives)
        assert outcome["status"] == "refused", outcome
        return self.get("/audit", type="aggregator.schema_validation.failed")[0]

    def close(self):
        for each in (self, *self.leaves):
            each.http.close()
