"""Fetches PostgreSQL, RabbitMQ and MinIO from conda-forge, once, into a cache folder."""

import os
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock
lazy import rattler  # It is large, and needed only on the first start.

from fedgrove_local.errors import StackError

#: A new data folder gets this version. An existing one keeps the version that made it.
POSTGRES_MAJOR = 18
_RABBITMQ, _MINIO = "4.2", "2025"


def cache_folder() -> Path:
    if chosen := os.environ.get("FEDGROVE_CACHE_DIR"):
        return Path(chosen).resolve()
    # Root runs PostgreSQL as another user, who could not reach into root's home.
    shared = os.geteuid() == 0
    return (platformdirs.site_cache_path if shared else platformdirs.user_cache_path)("fedgrove")


async def install_servers(postgres_major: int) -> Path:
    """Return the prefix that holds the servers."""
    prefix = cache_folder() / f"postgresql{postgres_major}-rabbitmq{_RABBITMQ}-minio{_MINIO}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    specs = [
        f"postgresql {postgres_major}.*",
        f"rabbitmq-server {_RABBITMQ}.*",
        f"minio-server {_MINIO}.*",
    ]
    umask = os.umask(0o022)
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.parent / "install.lock"):
            if not complete.exists():
                print(f"Installing PostgreSQL, RabbitMQ and MinIO in {prefix}", file=sys.stderr)
                await download(specs, prefix)
                complete.touch()
    finally:
        os.umask(umask)
    return prefix


async def download(specs: list[str], prefix: Path) -> None:

    channel = os.environ.get("FEDGROVE_CONDA_CHANNEL") or "conda-forge"
    downloads = cache_folder() / "downloads"
    try:
        records = await rattler.solve(
            [channel],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # Rattler's errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise StackError(
            f"The servers could not be downloaded ({cause}); check the network, or name a mirror "
            "of conda-forge in FEDGROVE_CONDA_CHANNEL."
        ) from None
