"""Runs RabbitMQ for the stack."""

import shutil
import signal
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedgrove_local.folder import DataFolder, Secrets, write_private
from fedgrove_local.ports import LOOPBACK
from fedgrove_local.spawning import ProcessSpec, accepts, server_env
from fedgrove_local.supervisor import Supervisor

_USER = "fedgrove"
# Erlang's schedulers would otherwise spin while idle, on cores that rounds need.
_ERLANG_OPTIONS = (
    "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none +P 65536 +Q 4096 +B i -noinput "
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
)


@dataclass(frozen=True)
class RabbitMQ:
    prefix: Path
    folder: DataFolder
    secrets: Secrets
    port: int
    epmd_port: int
    distribution_port: int

    @property
    def url(self) -> str:
        return f"amqp://{_USER}:{self.secrets.rabbitmq}@{LOOPBACK}:{self.port}/"

    async def start(self, supervisor: Supervisor) -> None:
        home = self.folder.subfolder("rabbitmq")
        self._configure(home)
        env = server_env(
            self.prefix,
            home,
            LANG="C.UTF-8",
            ERL_EPMD_ADDRESS=LOOPBACK,
            ERL_EPMD_PORT=str(self.epmd_port),
            ERL_CRASH_DUMP_SECONDS="0",
            RABBITMQ_NODENAME="fedgrove@localhost",
            RABBITMQ_DIST_PORT=str(self.distribution_port),
            RABBITMQ_CONFIG_FILE=str(home / "rabbitmq.conf"),
            RABBITMQ_CONF_ENV_FILE=str(home / "absent.conf"),
            RABBITMQ_ADVANCED_CONFIG_FILE=str(home / "absent.config"),
            RABBITMQ_ENABLED_PLUGINS_FILE=str(home / "enabled_plugins"),
            RABBITMQ_MNESIA_BASE=str(home / "data"),
            RABBITMQ_LOG_BASE=str(home),
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=_ERLANG_OPTIONS,
            # This makes the script exec the server, and leave no shell.
            RABBITMQ_ALLOW_INPUT="true",
        )
        # epmd is started here, because Erlang would start it as a daemon that outlives the stack.
        epmd = ProcessSpec(
            "epmd", [self.prefix / "bin" / "epmd"], env, home, stop_signal=signal.SIGKILL
        )
        await supervisor.keep(epmd, partial(accepts, self.epmd_port))
        script = self.prefix / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server"
        broker = ProcessSpec(
            "rabbitmq", [script], env, home, ("rabbitmq",), stop_signal=signal.SIGKILL
        )
        # The broker's data is wiped before each start, so a crash cannot leave it unable to boot.
        # Messages only wake services up, so nothing is lost.
        wipe = partial(shutil.rmtree, home / "data", ignore_errors=True)
        await supervisor.keep(broker, partial(accepts, self.port), wipe)

    def _configure(self, home: Path) -> None:
        settings = {
            "listeners.tcp.1": f"{LOOPBACK}:{self.port}",
            "default_user": _USER,
            "default_pass": f"'{self.secrets.rabbitmq}'",
            "log.console": "true",
            "log.console.level": "warning",
            "log.console.use_colors": "off",
            "log.file": "false",
        }
        lines = (f"{name} = {value}" for name, value in settings.items())
        write_private(home / "rabbitmq.conf", "\n".join(lines))
        write_private(home / "enabled_plugins", "[].")
        write_private(home / ".erlang.cookie", self.secrets.erlang_cookie)
