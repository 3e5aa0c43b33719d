"""A cluster's folder: the scheduler's address, and the certificate that admits its holder."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, field_validator

from orchestrator.errors import UsageError
from orchestrator.values import Seconds, Settings

SETTINGS_FILE, AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "cluster.json", "ca.pem", "cert.pem", "key.pem"
_VALID_DAYS = 3650
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """Raises ValueError unless it names one host and a port."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{address!r} is not HOST:PORT; write it like build1:8786")
    host = match[1] or match[2]
    if not host.strip("0.:"):
        raise ValueError(f"{host} is not a host that others can reach; give the scheduler's name or IP address")
    return host, int(match[3])


class ClusterSettings(Settings):
    format: Literal[1] = 1
    address: str
    lost_after: Seconds = Field(30, ge=1)
    """How long a host may be silent before it counts as lost."""
    build_wait: Seconds = 600
    """How long a build waits for a host without cards, before one with cards may take it."""

    @field_validator("address")
    @classmethod
    def _is_address(cls, address: str) -> str:
        split_address(address)
        return address


@dataclass(frozen=True)
class ClusterFolder:
    path: Path
    settings: ClusterSettings

    @property
    def url(self) -> str:
        return f"tls://{self.settings.address}"


def _first_mistake(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])


def create_folder(path: Path, address: str) -> ClusterFolder:
    """Only its owner can read it. Raises UsageError rather than replace anything."""
    try:
        settings = ClusterSettings.model_validate({"address": address})
    except ValidationError as error:
        raise UsageError(f"--{_first_mistake(error)}") from None
    if path.exists() and any(path.iterdir()):
        raise UsageError(f"{path} is not empty; give a new folder, since new keys would lock out the present hosts")
    files = {
        # It may lie in a project, whose source is committed and copied into containers.
        ".gitignore": b"*\n",
        **_certificates(),
        SETTINGS_FILE: f"{settings.model_dump_json(indent=2, warnings=False)}\n".encode(),
    }
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    for name, content in files.items():
        (path / name).touch(0o600, exist_ok=False)
        (path / name).write_bytes(content)
    return ClusterFolder(path.absolute(), settings)


def open_folder(path: Path) -> ClusterFolder:
    """Raises UsageError if it is incomplete, or if others can read its key."""
    for name in (SETTINGS_FILE, AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE):
        if not os.access(path / name, os.R_OK):
            raise UsageError(
                f"{path} is not a cluster's folder: cannot read {name}; copy the one that `samebuild cluster init` made"
            )
    if (path / KEY_FILE).stat().st_mode & 0o077:
        raise UsageError(
            f"others can read {path / KEY_FILE}, which lets them run anything on every worker; `chmod 600` it"
        )
    try:
        text = (path / SETTINGS_FILE).read_text(encoding="utf-8-sig", errors="replace")
        return ClusterFolder(path.absolute(), ClusterSettings.model_validate_json(text))
    except ValidationError as error:
        raise UsageError(f"{path / SETTINGS_FILE}: {_first_mistake(error)}") from None


def _certificates() -> dict[str, bytes]:
    """The authority's key is dropped once it has signed, so that nobody can issue another certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, pem = datetime.now(UTC), serialization.Encoding.PEM

    def signed(name: str, subject_key: ec.EllipticCurvePrivateKey) -> bytes:
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN=samebuild {name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=samebuild authority"))
            .public_key(subject_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))  # the hosts' clocks may differ
            .not_valid_after(now + timedelta(days=_VALID_DAYS))
            .add_extension(x509.BasicConstraints(ca=subject_key is authority_key, path_length=None), critical=True)
            .sign(authority_key, hashes.SHA256())
            .public_bytes(pem)
        )

    return {
        AUTHORITY_FILE: signed("authority", authority_key),
        CERTIFICATE_FILE: signed("member", key),
        KEY_FILE: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }
