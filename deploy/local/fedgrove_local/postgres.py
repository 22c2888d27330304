"""Runs PostgreSQL for the stack."""

import os
import pwd
import shutil
import signal
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedgrove_local.folder import DataFolder
from fedgrove_local.install import POSTGRES_MAJOR
from fedgrove_local.ports import LOOPBACK
from fedgrove_local.spawning import ProcessSpec, server_env
from fedgrove_local.supervisor import Supervisor

_USER = "fedgrove"


def major_version(folder: DataFolder) -> int:
    version = folder.path / "postgres" / "PG_VERSION"
    return int(version.read_text()) if version.exists() else POSTGRES_MAJOR


@dataclass(frozen=True)
class Postgres:
    prefix: Path
    folder: DataFolder
    port: int
    password: str
    connections: int

    @property
    def url(self) -> str:
        return (
            f"postgresql://{_USER}:{self.password}@{LOOPBACK}:{self.port}/postgres?sslmode=disable"
        )

    async def start(self, supervisor: Supervisor) -> None:
        data = self.folder.path / "postgres"
        if not data.exists():
            await self._create(supervisor, data)
        _hand_over(data)
        pid_file = data / "postmaster.pid"
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": self.connections,
            "shared_buffers": "64MB",
            "max_wal_size": "256MB",
            # This is in the data folder, so a crash leaks no shared memory.
            "dynamic_shared_memory_type": "mmap",
            "io_method": "sync",
            "log_checkpoints": "off",
            "log_error_verbosity": "terse",  # The detail of an error quotes the row.
        }
        options = [f"--{name}={value}" for name, value in settings.items()]

        async def ready() -> bool:
            try:
                return pid_file.read_text().split()[-1:] == ["ready"]
            except FileNotFoundError:
                return False

        # This stack holds the folder's lock, so the pid file is stale even if its pid is in use.
        forget = partial(pid_file.unlink, missing_ok=True)
        forget()
        await supervisor.keep(self._spec("postgres", data, *options), ready, forget)

    async def _create(self, supervisor: Supervisor, data: Path) -> None:
        """Run initdb in a draft folder, so that an interruption leaves no half-made cluster."""
        shutil.rmtree(self.folder.path / "postgres.new", ignore_errors=True)
        draft = self.folder.subfolder("postgres.new")
        (draft / "password").write_text(self.password)
        (draft / "cluster").mkdir(mode=0o700)
        _hand_over(draft)
        options = [f"--username={_USER}", "--pwfile=../password", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--locale=C", "--no-instructions"]
        await supervisor.run(self._spec("initdb", draft / "cluster", *options))
        (draft / "cluster").rename(data)
        shutil.rmtree(draft)

    def _spec(self, program: str, data: Path, *options: str) -> ProcessSpec:
        user = _unprivileged()
        # `nobody` may lack access to the parent folders, but can reach its working directory.
        where = "/proc/self/cwd" if user and sys.platform == "linux" else data
        return ProcessSpec(
            "postgres",
            [self.prefix / "bin" / program, "-D", where, *options],
            server_env(self.prefix, data, LC_ALL="C", TZ="UTC"),
            cwd=data,
            names=("postgres",),
            user=user,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
        )


def _unprivileged() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _hand_over(data: Path) -> None:
    user = _unprivileged()
    if user and data.stat().st_uid != user.pw_uid:
        for path in (*data.rglob("*"), data):
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
