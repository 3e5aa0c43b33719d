"""The caller's proxy, certificate and package index settings, which a phase with a network needs to reach anything."""

import configparser
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.engines.archive import File

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_INDEXES = (
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "PIP_PROXY",
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "CONDA_CHANNEL_ALIAS",
    "GOPROXY",
)
_CERTIFICATES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CONDA_SSL_VERIFY",
)
CERTIFICATES_PATH = "/matrix/certificates"


@dataclass(frozen=True)
class NetworkSettings:
    env: dict[str, str]
    files: list[File]
    """The certificates that `env` names."""

    @property
    def indexes(self) -> dict[str, str]:
        """What decides which packages arrive."""
        return {name: value for name, value in self.env.items() if name in _INDEXES}


def _pip_settings() -> dict[str, str]:
    """pip's files are in the caller's home or /etc, where a container does not look."""
    home = Path(os.environ.get("HOME", "/"))
    user = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", home / ".pip/pip.conf", user / "pip/pip.conf"]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):  # pip reports that better
        parser.read([*map(str, files), os.environ.get("PIP_CONFIG_FILE", "")], encoding="utf-8-sig")
    sections = [section for section in ("global", "install") if parser.has_section(section)]
    return {f"PIP_{key.upper().replace('-', '_')}": value for name in sections for key, value in parser.items(name)}


def network_settings() -> NetworkSettings:
    given = _pip_settings() | dict(os.environ)
    env = {name: value for name, value in given.items() if name.lower() in _PROXIES or name in _INDEXES}
    bundles: dict[str, str] = {}
    for name in _CERTIFICATES:
        if os.access(path := given.get(name, ""), os.R_OK) and Path(path).is_file():
            env[name] = bundles.setdefault(path, f"{CERTIFICATES_PATH}/{len(bundles)}.pem")
    files = [File(inside, 0o644, Path(path)) for path, inside in bundles.items()]
    return NetworkSettings(env, [File(CERTIFICATES_PATH), *files] if files else [])
