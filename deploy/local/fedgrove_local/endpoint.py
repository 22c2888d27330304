"""The address on which the stack serves, and its TLS settings."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from fedgrove_local.errors import StackError
from fedgrove_local.ports import LOOPBACK
from fedgrove_system.loopback import is_loopback

_WILDCARDS = {"": LOOPBACK, "0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class Endpoint:
    host: str = LOOPBACK
    port: int = 0
    public_url: str | None = None
    tls_cert: Path | None = None
    #: If this is left out, the key is in the certificate's file.
    tls_key: Path | None = None
    behind_proxy: bool = False

    def check(self) -> None:
        """Raise unless tokens and uploads stay private, and leaves are given a URL that works."""
        if self.tls_key and not self.tls_cert:
            raise StackError("--tls-key needs its certificate; give --tls-cert too.")
        if not (self.tls_cert or self.behind_proxy or is_loopback(self.host)):
            raise StackError(
                f"Plain HTTP on {self.host} would expose tokens and uploads to the network; give "
                "--tls-cert and --tls-key, or --behind-proxy if a proxy in front ends TLS."
            )
        if self.public_url:
            self._check_public_url(self.public_url)
        elif self.behind_proxy or self.host in _WILDCARDS:
            raise StackError(
                "Leaves must be told where to connect; give the address that they will use, as "
                "in --public-url https://fedgrove.example.org."
            )
        if self.tls_cert:
            _check_certificate(self.tls_cert, self.tls_key)

    def local_url(self, port: int) -> str:
        """Return the URL at which this machine reaches the socket itself."""
        host = _WILDCARDS.get(self.host, self.host)
        scheme = "https" if self.tls_cert else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"

    def operator_url(self, port: int) -> str:
        """Return the URL for the CLI. With TLS it is the one that the certificate names."""
        direct = not self.tls_cert and (self.host in _WILDCARDS or is_loopback(self.host))
        return self.local_url(port) if direct or not self.public_url else self.public_url

    def settings(self) -> dict[str, str]:
        """Return the variables for the process that serves leaves, less their prefix."""
        files = {"TLS_CERT_FILE": self.tls_cert, "TLS_KEY_FILE": self.tls_key}
        # Links are not resolved, because renewing a certificate replaces a link's target.
        settings = {name: str(path.absolute()) for name, path in files.items() if path}
        return settings | ({"PUBLIC_URL": self.public_url} if self.public_url else {})

    def _check_public_url(self, text: str) -> None:
        try:
            url = urlsplit(text)
            valid = url.hostname and url.port != 0 and not (url.query or url.username)
        except ValueError:
            valid = False
        if not valid or url.scheme not in ("http", "https"):
            raise StackError(
                f"--public-url {text!r} is not a URL; give one like https://fedgrove.example.org."
            )
        local = is_loopback(url.hostname or "") and not (self.tls_cert or self.behind_proxy)
        if url.scheme == "http" and not local:
            raise StackError(f"--public-url {text} is plain HTTP; begin it with https://.")


def _check_certificate(cert: Path, key: Path | None) -> None:
    def no_passphrase() -> NoReturn:
        raise StackError(f"The key in {key or cert} has a passphrase; give one without.")

    for path in filter(None, (cert, key)):
        path.open("rb").close()  # OpenSSL would not say which file it cannot read.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, no_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise StackError(f"The key in {key or cert} is not that of {cert}.") from None
        raise StackError(
            f"No certificate and key in PEM form were found in {cert}{f' and {key}' if key else ''}"
            "; give the certificate as --tls-cert and its private key as --tls-key."
        ) from None
