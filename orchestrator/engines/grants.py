"""What a container is allowed beyond the engine's defaults, and the types by which settings ask for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.errors import RefusedError
from orchestrator.values import Many

# Each in the order of the kernel's numbers.
LIMITS = (
    *("cpu", "fsize", "data", "stack", "core", "rss", "nproc", "nofile"),
    *("memlock", "as", "locks", "sigpending", "msgqueue", "nice", "rtprio", "rttime"),
)
CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP"),
    *("LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "IPC_OWNER"),
    *("SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT", "SYS_ADMIN", "SYS_BOOT", "SYS_NICE"),
    *("SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD", "LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP"),
    *("MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG", "WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF"),
    "CHECKPOINT_RESTORE",
)
SHOW_LIMITS = 'while read -r line; do echo "$line"; done </proc/self/limits'
"""Shell text whose output `Grants.check_limits` reads."""


def _limit_name(name: str) -> str:
    if name.lower() not in LIMITS:
        raise ValueError(f"{name!r} is not a limit; use one of {', '.join(sorted(LIMITS))}")
    return name.lower()


def _capability(name: str) -> str:
    if (plain := name.upper().removeprefix("CAP_")) not in (*CAPABILITIES, "ALL"):
        raise ValueError(f"{name!r} is not a Linux capability, such as SYS_PTRACE or IPC_LOCK")
    return plain


def _security_option(option: str) -> str:
    # Docker's client would read the file. No key would hold it, and no other host would have it.
    if re.match(r"seccomp[=:](?!unconfined$)", option):
        raise ValueError("a seccomp profile cannot be given here; set it in the daemon, or use seccomp=unconfined")
    return re.sub(r"^([\w-]+):", r"\1=", option)


_Limit = Annotated[
    int,
    Field(ge=-1, lt=2**63),
    BeforeValidator(lambda value: -1 if value == "unlimited" else value, json_schema_input_type=int | str),
]
Ulimits = dict[Annotated[str, AfterValidator(_limit_name)], _Limit]
Capabilities = Many[Annotated[str, AfterValidator(_capability)]]
SecurityOptions = Many[Annotated[str, Field(min_length=1), AfterValidator(_security_option)]]
Ipc = Literal["private", "host"]


@dataclass(frozen=True)
class Grants:
    ulimits: Mapping[str, int] = field(default_factory=dict)
    """Soft and hard alike, in the kernel's units. -1 is no limit."""
    capabilities: tuple[str, ...] = ()
    security_options: tuple[str, ...] = ()
    host_ipc: bool = False

    @property
    def words(self) -> list[str]:
        """One for each, for the record."""
        return [
            *(f"ulimits.{name}: {value}" for name, value in self.ulimits.items()),
            *(f"cap_add: {name}" for name in self.capabilities),
            *(f"security_options: {option}" for option in self.security_options),
            *(["ipc: host"] if self.host_ipc else []),
        ]

    def check_limits(self, table: str) -> None:
        """Raises RefusedError unless the table shows each of them. Podman may drop or lower one unasked."""
        softs = re.findall(r"(?m)^Max [a-z ]+? +(unlimited|\d+) ", table)
        for name, soft in zip(LIMITS, softs, strict=False):
            if self.ulimits.get(name) not in (None, -1 if soft == "unlimited" else int(soft)):
                raise refused_limits({name: self.ulimits[name]}, f"the container got {soft}")


def refused_limits(ulimits: Mapping[str, int], detail: str) -> RefusedError:
    wanted = ", ".join(f"{name}: {value}" for name, value in ulimits.items())
    return RefusedError(
        f"the engine cannot grant `ulimits: {{{wanted}}}` ({detail}); "
        "ask for less, or raise the hard limit of the user or service that runs it"
    )
