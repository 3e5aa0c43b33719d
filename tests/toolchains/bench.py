"""A real container, driven through the toolchains package as the runner drives it, without the rest of a run."""

import shlex
from threading import Event

from orchestrator.devices.vendor import make_vendor
from orchestrator.engines.seam import ContainerSpec
from orchestrator.matrix.entry import Entry
from orchestrator.toolchains.assist import prepare
from orchestrator.toolchains.observe import observed, watch
from orchestrator.toolchains.survey import survey
from orchestrator.toolchains.workspace import Captured

EPOCH = 1_700_000_000


class Bench:
    def __init__(self, engine, image, files, settings):
        self.entry = Entry.model_validate({"image": "host", **settings})
        self.vendor = make_vendor(self.entry.vendor)
        spec = ContainerSpec(image=image, label="test", hostname="test", folders=("/src", "/matrix"), ccache=True)
        self.container = engine.start(spec, cancel=Event())
        self.calls = 0
        self.prelude = ""
        self.container.shell.capture("mkdir -p /src /matrix/toolchain")
        self.write(files)
        self.calls = 0

    def write(self, files):
        for name, text in files.items():
            path = shlex.quote(name)
            mode = "+x" if text.startswith("#!") else "-x"
            self.sh(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} >{path}; chmod {mode} {path}')
            self.sh(f"touch -d @{EPOCH} {path}")

    def capture(self, script):
        self.calls += 1
        variables = {"SOURCE_DATE_EPOCH": str(EPOCH), **self.entry.env}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        outcome, said = self.container.shell.capture(f"cd /src\n{exports}{self.entry.activate}\n{script}")
        return Captured(outcome.exit_code, said.decode(errors="replace"))

    def host_pid(self):
        return self.container.host_pid()

    def survey(self, cache_key=None):
        return survey(self, self.entry, self.vendor, cache_key=cache_key)

    def prepare(self, *, ccache=True):
        self.toolchain = self.survey(repr(self.entry))
        self.assistance = prepare(self, self.toolchain, self.entry, ccache=ccache, vendor=self.vendor)
        self.prelude = self.assistance.prelude
        return self

    def sh(self, script):
        """What a phase prints. It must succeed."""
        captured = self.capture(f"set -eu\n{self.prelude}\n{script}")
        assert captured.exit_code == 0, captured.text
        return captured.text

    def md5s(self, pattern):
        return {name: md5 for md5, name in map(str.split, self.sh(f"md5sum {pattern}").splitlines())}

    def used(self, script):
        with watch(self) as watcher:
            self.sh(script)
        return observed(self, self.toolchain, watcher, cache_key=None)

    def outcomes(self):
        """What became of each object in this container so far."""
        return [line.partition(" ")[2] for line in self.sh("cat /matrix/toolchain/objects").splitlines()]

    def hits(self):
        return self.outcomes().count("hit")
