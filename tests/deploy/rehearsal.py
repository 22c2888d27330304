"""Runs a deployment's containers as plain processes, behind the real gateway.

Each has a loopback address of its own, so it keeps its usual port, and the gateway finds the
replicas as it does under Docker: through DNS.
"""

import contextlib
import itertools
import random
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import dns.message
import dns.rdatatype
import dns.rrset
import httpx

from fedgrove_local.spawning import signal_when_orphaned
from fedgrove_schema.operator_api import OperatorAccess
from tests.deploy.manifests import SERVICES
from tests.deploy.tools import ROOT, output, tool
from tests.support.federation import in_parallel
from tests.support.waiting import eventually

_NETWORK = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
GATEWAY = f"{_NETWORK}.1"
_addresses = (f"{_NETWORK}.{host}" for host in itertools.count(2))


@dataclass(frozen=True)
class Container:
    arguments: list[str]
    env: dict[str, str]


@dataclass(eq=False)
class Replica:
    service: str
    address: str
    process: subprocess.Popen

    def peak_mb(self):
        return self._figure("status", "VmHWM:") * 1024 / 1e6

    def read_mb(self):
        return self._figure("io", "rchar:") / 1e6

    def _figure(self, file, label):
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(text.partition(label)[2].split()[0])


class Rehearsal:
    def __init__(self, folder, image, containers, gateway_env):
        self.folder, self._image, self._containers = folder, image, containers
        self._gateway_env = gateway_env
        self.replicas, self._processes = [], []
        settings = containers["migrate"].env
        self.access = OperatorAccess(
            url=settings["FEDGROVE_PUBLIC_URL"], api_key=settings["FEDGROVE_ADMIN_API_KEY"]
        )

    @contextlib.contextmanager
    def running(self):
        resolver = socketserver.UDPServer(("127.0.0.1", 0), self._resolve)
        threading.Thread(target=resolver.serve_forever, daemon=True).start()
        try:
            self._gateway_env["GATEWAY_DNS"] = f"127.0.0.1:{resolver.server_address[1]}"
            self.gateway = self._start_gateway({})
            output(*self.command("migrate"), env=self.env("migrate"))
            self._await_ready([self._start(service) for service in SERVICES * 2])
            yield self
        finally:
            for process in self._processes:
                process.kill()
                process.wait()
            resolver.shutdown()
            resolver.server_close()

    def command(self, name):
        return [*self._image.entrypoint, *self._containers[name].arguments]

    def env(self, name):
        confined = {"FEDGROVE_HOST": "127.0.0.1", "TMPDIR": str(self.folder)}
        patient = {"FEDGROVE_SHUTDOWN_GRACE_S": "100"}  # For a large upload on a busy machine.
        return self._image.env | self._containers[name].env | confined | patient

    def replace(self, replicas):
        """Stop replicas as an engine does, and start new ones, at new addresses."""
        self.stop(replicas)
        self._await_ready([self._start(replica.service) for replica in replicas])

    def stop(self, replicas):
        for replica in replicas:
            replica.process.terminate()
        for replica in replicas:
            assert replica.process.wait(120) == 0
            self.replicas.remove(replica)

    def restart_gateway(self, **settings):
        self.gateway.process.kill()
        self.gateway.process.wait()
        self.gateway = self._start_gateway(settings)

    def logs(self, name="*"):
        return "".join(path.read_text() for path in self.folder.glob(f"{name}.log"))

    def _resolve(self, request, asker, _):
        """Answer a DNS query for a service with the addresses of its replicas."""
        packet, connection = request
        reply = dns.message.make_response(dns.message.from_wire(packet))
        (asked,) = reply.question
        service = asked.name.to_text(omit_final_dot=True)
        addresses = [each.address for each in list(self.replicas) if each.service == service]
        if addresses and asked.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text(asked.name, 0, "IN", "A", *addresses))
        connection.sendto(reply.to_wire(), asker)

    def _start(self, service):
        address = next(_addresses)
        env = self.env(service) | {"FEDGROVE_HOST": address}
        self.replicas.append(
            Replica(service, address, self._spawn(service, self.command(service), env))
        )
        return self.replicas[-1]

    def _start_gateway(self, settings):
        env = {**self._gateway_env, **settings, "GATEWAY_BIND": GATEWAY, "HOME": str(self.folder)}
        command = [tool("caddy"), "run", "--config", ROOT / "deploy/gateway/Caddyfile"]
        gateway = Replica("gateway", GATEWAY, self._spawn("gateway", command, env))
        eventually(lambda: self._serves(gateway, "8080/") and _has_certificate())
        return gateway

    def _spawn(self, name, command, env):
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                command,
                env=env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                preexec_fn=signal_when_orphaned(signal.SIGKILL),
            )
        self._processes.append(process)
        return process

    def _await_ready(self, replicas):
        def wait(replica):
            eventually(lambda: self._serves(replica, "8000/readyz"), 150)

        in_parallel(wait, replicas)

    def _serves(self, replica, where):
        assert replica.process.poll() is None, self.logs(replica.service)
        try:
            socket.create_connection((replica.address, where[:4])).close()  # Cheaper than HTTP.
            url = f"http://{replica.address}:{where}"
            return httpx.get(url, trust_env=False, verify=False, timeout=30).is_success
        except OSError, httpx.TransportError:
            return False


def _has_certificate():
    """The gateway listens first, and gets its certificate afterwards."""
    with contextlib.suppress(OSError):
        return ssl.get_server_certificate((GATEWAY, 8443), timeout=30)
    return False
