"""A service's settings, read from `FEDGROVE_*` variables."""

from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from minio.helpers import check_bucket_name
from pydantic import DirectoryPath, Field, FilePath, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

GIB = 1024**3
#: For each server: the URL schemes that can use TLS, and the schemes that cannot.
_SCHEMES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "database_url": (("postgresql://", "postgres://"), ()),
    "broker_url": (("amqps://",), ("amqp://",)),
    "storage_url": (("https://",), ("http://",)),
}


def is_private_channel(url: str) -> bool:
    """Whether the URL uses TLS, or stays on this machine."""
    parts = urlsplit(url)
    if parts.scheme == "http":
        return parts.hostname in ("localhost", "127.0.0.1", "::1")
    return parts.scheme == "https" and bool(parts.hostname)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FEDGROVE_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,  # A Secret made with `echo` ends in a newline.
    )

    require_tls: bool = Field(
        False,
        description="Reach the three servers only over TLS, and check their certificates. "
        "`SSL_CERT_FILE` names a private CA.",
    )
    database_url: SecretStr = Field(
        description="PostgreSQL or PgBouncer, as a `postgresql://` URL. It may list several hosts."
    )
    database_connections: int = Field(10, gt=0, description="The most that one process opens.")
    broker_url: SecretStr = Field(description="RabbitMQ, as an `amqp://` or `amqps://` URL.")
    storage_url: str = Field(description="MinIO or another S3 server, as an `http(s)://` URL.")
    storage_access_key: SecretStr | None = Field(
        None, description="The S3 access key. Unset, the AWS credential chain finds a role's."
    )
    storage_secret_key: SecretStr | None = Field(
        None, validate_default=True, description="The S3 secret key."
    )
    storage_session_token: SecretStr | None = Field(
        None, description="The session token that goes with temporary keys."
    )
    storage_bucket: str = Field("fedgrove", description="A bucket that holds nothing else.")
    storage_region: str = Field("us-east-1", description="The bucket's region.")
    storage_addressing: Literal["auto", "path", "virtual"] = Field(
        "auto",
        description="Whether the bucket's name goes in the `path` or in a `virtual` host's name. "
        "`auto` is `virtual` for Amazon and Alibaba, and otherwise `path`.",
    )
    storage_encryption: Literal["AES256", "aws:kms"] | None = Field(
        None, description="Have the store encrypt each object, with `AES256` or `aws:kms`."
    )
    storage_kms_key: str | None = Field(
        None, description="The key for `aws:kms`. Unset, it is the store's default key."
    )
    storage_start_empty: bool = Field(
        False,
        description="Let `migrate` take a bucket that has none of the database's objects, because "
        "they are lost for good. The rounds that need them then fail.",
    )
    storage_dir: Path | None = Field(
        None,
        description="MinIO's own folder, if it is on this machine. Each new object's name is then "
        "flushed to disk, which MinIO leaves undone. `fedgrove up` and compose set it.",
    )
    handover_dir: DirectoryPath | None = Field(
        None,
        description="A private local folder, shared by the API and the aggregator, in which each "
        "leaves the other a copy of what it has just stored. `fedgrove up` sets it.",
    )
    handover_bytes: int = Field(
        GIB,
        ge=0,
        description="The most that one process keeps there. `fedgrove up` allows a "
        "sixteenth of the memory.",
    )
    secret: SecretStr = Field(
        min_length=32, description="Signs download links. The same on every replica."
    )
    admin_api_key: SecretStr | None = Field(
        None, min_length=32, description="The first operator's key, which `migrate` installs."
    )

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, description="The port to listen on.")
    listen_fd: int | None = Field(None, description="An inherited socket to listen on instead.")
    public_url: str | None = Field(
        None, description="How leaves reach the platform. Unset, it is taken from each request."
    )
    tls_cert_file: FilePath | None = Field(
        None, description="Serve TLS with this certificate and its chain, as PEM."
    )
    tls_key_file: FilePath | None = Field(None, description="The certificate's private key.")
    shutdown_grace_s: int = Field(
        20, ge=0, description="How long a stopping service lets transfers finish."
    )
    log_format: Literal["text", "json"] = Field("text", description="`text` or `json`.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`debug` adds the text of unexpected errors, which may quote uploads."
    )

    max_upload_bytes: int = Field(32 * GIB, gt=0, description="The largest upload, as sent.")
    max_inflated_bytes: int | None = Field(
        None, gt=0, description="The largest upload once inflated. Unset, the same as sent."
    )
    max_fields: int = Field(100_000, gt=0, description="The most arrays in one upload.")
    max_name_bytes: int = Field(1024, ge=32, le=65000, description="The longest name of a field.")
    max_header_bytes: int = Field(
        64 * 1024, ge=1024, description="The largest request's URL and headers."
    )
    max_json_bytes: int = Field(8 * 1024**2, gt=0, description="The largest JSON request.")
    max_json_values: int = Field(250_000, gt=0, description="The most values in a JSON request.")
    max_json_depth: int = Field(64, ge=8, le=150, description="The deepest nesting of JSON.")
    max_branch_bytes: int = Field(4096 * GIB, gt=0, description="The most that a branch stores.")
    max_leaf_requests_per_s: float = Field(
        500, gt=0, description="The most requests a second from one leaf to one process."
    )
    max_leaf_requests: int = Field(
        32, gt=0, description="The most requests at once from one leaf to one process."
    )
    max_leaf_uploads: int = Field(8, gt=0, description="The most of those that are uploads.")
    max_leaf_sockets: int = Field(
        16, gt=0, description="The most websockets from one leaf to one process."
    )
    stalled_upload_s: float = Field(
        120, gt=0, description="The longest silence within an upload, download or other request."
    )

    oidc_issuer: str | None = Field(
        None, description="Turns single sign-on on: the OpenID provider's `issuer`, exactly."
    )
    oidc_client_id: str | None = Field(
        None, validate_default=True, description="Fedgrove's client id at the provider."
    )
    oidc_client_secret: SecretStr | None = Field(
        None, validate_default=True, description="Fedgrove's client secret at the provider."
    )
    oidc_scopes: str = Field(
        "openid profile email", description="The scopes to ask for, with spaces between them."
    )
    oidc_groups_claim: str = Field(
        "groups", description="The ID token's claim that lists a person's groups."
    )
    oidc_user_group: str | None = Field(
        None, description="Members of this group get an account, with no role, when they sign in."
    )
    oidc_admin_group: str | None = Field(
        None, description="Members of this group get an account, and are admins."
    )
    password_sign_in: bool = Field(
        True, description="`false` turns passwords off, in favour of single sign-on."
    )
    sign_in_attempts: int = Field(10, gt=0, description="Wrong passwords allowed for one name.")
    sign_in_window_s: float = Field(600, gt=0, description="How long a wrong password counts.")
    sign_in_link_ttl_s: float = Field(86400, gt=0, description="How long a sign-in link works.")
    session_ttl_s: int = Field(43200, gt=0, description="How long a sign-in lasts.")
    link_ttl_s: int = Field(60, gt=0, description="How long a download link works.")
    ticket_ttl_s: float = Field(60, gt=0, description="How long a websocket ticket works.")
    ping_interval_s: float = Field(20, gt=0, description="The time between websocket pings.")
    ping_timeout_s: float = Field(20, gt=0, description="How long a ping may go unanswered.")
    lease_s: float = Field(8, gt=0, description="How long a silent worker keeps its aggregation.")
    orphan_scan_s: float = Field(600, gt=0, description="The time between scans of the bucket.")
    orphan_grace_s: float = Field(
        3600, gt=0, description="How long an object may exist before a row refers to it."
    )
    keep_rows_days: float = Field(
        90,
        gt=0,
        le=100_000,
        description="How long the records of uploads and reports that are in no round are kept, "
        "and how long any report counts against its branch's limit.",
    )

    @field_validator("storage_secret_key")
    @classmethod
    def _check_keys(cls, secret: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if (secret is None) != (info.data.get("storage_access_key") is None):
            raise ValueError("set both it and FEDGROVE_STORAGE_ACCESS_KEY, or for a role neither")
        return secret

    @field_validator("storage_bucket")
    @classmethod
    def _check_bucket(cls, name: str) -> str:
        check_bucket_name(name)
        return name

    @field_validator("storage_kms_key")
    @classmethod
    def _check_kms_key(cls, key: str | None, info: ValidationInfo) -> str | None:
        if key and info.data.get("storage_encryption") != "aws:kms":
            raise ValueError("it needs FEDGROVE_STORAGE_ENCRYPTION=aws:kms")
        return key

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str | None) -> str | None:
        """Require a scheme, which decides whether the dashboard's cookie is marked Secure."""
        if url is None:
            return None
        scheme, _, rest = url.partition("://")
        if scheme.lower() not in ("https", "http") or not rest:
            raise ValueError("it must be a URL like https://fedgrove.example.org")
        return f"{scheme.lower()}://{rest}"

    @field_validator("oidc_issuer")
    @classmethod
    def _check_issuer(cls, url: str | None) -> str | None:
        if url and (not is_private_channel(url) or set(url) & set("?#@ ")):
            raise ValueError("it must be a URL like https://login.example.org/realms/staff")
        if url and "/.well-known/" in url:
            raise ValueError("it must end before /.well-known")
        return url

    @field_validator("oidc_client_id", "oidc_client_secret", "oidc_user_group", "oidc_admin_group")
    @classmethod
    def _check_sign_on(cls, value: object, info: ValidationInfo) -> object:
        if "oidc_issuer" not in info.data:  # It is invalid, and has its own error.
            return value
        if value and not info.data["oidc_issuer"]:
            raise ValueError("it needs FEDGROVE_OIDC_ISSUER")
        if not value and info.data["oidc_issuer"] and "client" in (info.field_name or ""):
            raise ValueError("it is required, as FEDGROVE_OIDC_ISSUER is set")
        return value

    @field_validator("oidc_scopes")
    @classmethod
    def _check_scopes(cls, scopes: str) -> str:
        if "openid" not in scopes.split():
            raise ValueError("it must include openid, with spaces between the scopes")
        return scopes

    @field_validator("password_sign_in")
    @classmethod
    def _check_passwords(cls, allowed: bool, info: ValidationInfo) -> bool:
        if not allowed and not info.data.get("oidc_issuer", "invalid"):
            raise ValueError("turning passwords off needs FEDGROVE_OIDC_ISSUER")
        return allowed

    @field_validator("database_url", "broker_url", "storage_url")
    @classmethod
    def _check_url(cls, url: SecretStr | str, info: ValidationInfo) -> SecretStr | str:
        """Check a URL here, because a client library's error would quote its password."""
        text = url if isinstance(url, str) else url.get_secret_value()
        secure, plain = _SCHEMES[info.field_name or ""]
        allowed = secure if info.data.get("require_tls") else secure + plain
        if not text.startswith(allowed):
            why = "" if allowed == secure + plain else ", as FEDGROVE_REQUIRE_TLS is set"
            raise ValueError(f"it must begin with {' or '.join(allowed)}{why}")
        try:
            parts = urlsplit(text)
            # A PostgreSQL URL may list several hosts.
            hosts = parts.netloc.rpartition("@")[2].split(",")
            readable = all(urlsplit(f"//{host}").port != 0 for host in hosts)
        except ValueError:
            readable = False
        if not readable:
            raise ValueError("check its port, and percent-encode any punctuation in its password")
        if info.field_name == "storage_url" and parts.path.strip("/"):
            raise ValueError("it must end at the port; the bucket goes in FEDGROVE_STORAGE_BUCKET")
        return url
