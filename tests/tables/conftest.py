import pytest


@pytest.fixture
def saved(tmp_path):
    """Return a function that saves text, or bytes, and returns the file's path."""

    def save(content, encoding="utf-8", name="site.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save
