"""What every engine must do."""

import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack
from dataclasses import replace

import pytest

from orchestrator.engines.archive import File, tar_stream
from orchestrator.engines.docker_engine import DockerEngine
from orchestrator.engines.embedded import EmbeddedEngine
from orchestrator.engines.seam import CCACHE_PATH, ContainerSpec, Exposure, Mount, Node
from orchestrator.errors import CancelledError, EngineError
from orchestrator.owners import is_running
from orchestrator.store import items
from tests.support.waiting import wait_until


class Bench:
    def __init__(self, engine, reference, stack):
        self.engine, self.stack, self.cancel = engine, stack, threading.Event()
        stack.callback(engine.close)
        image = engine.resolve(reference, platform=None, progress=print, cancel=self.cancel)
        self.spec = ContainerSpec(image.id, "contract 契约", "pinned", folders=("/src",))

    def start(self, **changes):
        container = self.engine.start(replace(self.spec, **changes), cancel=self.cancel)
        self.stack.callback(container.remove)
        return container

    def save(self, container):
        item = items.put(f"state-{uuid.uuid4().hex}")
        image = container.save(item.folder).image
        container.remove()
        self.stack.callback(self.engine.discard, image)
        return image


@pytest.fixture(params=["embedded", "docker", "podman"])
def bench(request):
    with ExitStack() as stack:
        if request.param == "embedded":
            yield Bench(EmbeddedEngine(), "host", stack)
        else:
            image = request.getfixturevalue(request.param).image
            yield Bench(DockerEngine(), image, stack)


def say(container, script):
    outcome, output = container.shell.capture(script)
    assert outcome.ok, output
    return output.decode().strip()


def test_scripts_give_their_exact_output_and_exit_code(bench, request):
    container = bench.start()
    assert bench.engine.name == request.node.callspec.id
    outcome, output = container.shell.capture(r"printf 'a\001b\377 中文'; printf ' err' >&2; exit 7")
    assert (outcome.exit_code, output) == (7, b"a\x01b\xff " + "中文 err".encode())
    assert container.shell.capture("if then (")[0].exit_code == 2
    assert say(container, "cat; uname -n") == "pinned"
    assert say(container, "grep SigIgn /proc/self/status").endswith("0000")
    assert len(container.shell.capture("head -c 5000000 /dev/urandom")[1]) == 5_000_000


def test_a_timeout_kills_the_script_and_keeps_its_files(bench):
    container = bench.start()
    outcome, output = container.shell.capture(
        "echo kept >/tmp/f; echo begun; trap '' TERM; sleep 99", timeout_seconds=1
    )
    assert outcome.timed_out and not outcome.ok and b"begun" in output
    assert say(container, "cat /tmp/f") == "kept"


def test_a_timeout_interrupts_first_and_kills_what_outlasts_the_grace(bench):
    shell, said = bench.start().shell, bytearray()
    tidy = "bash -c 'trap \"sleep 0.3; echo tidied; exit\" INT; sleep 99'; echo went on"
    assert shell.run(tidy, said.extend, timeout_seconds=1, grace_seconds=200).timed_out
    assert shell.run("trap '' INT; sleep 999", said.extend, timeout_seconds=0.3, grace_seconds=0.3).timed_out
    assert shell.run("sleep 999 & echo next", said.extend, timeout_seconds=200, grace_seconds=200).ok
    assert said.split() == [b"tidied", b"next"]


def test_no_process_outlives_its_script(bench):
    container = bench.start()
    pid = say(container, "setsid sleep 99 & echo $!")
    wait_until(lambda: not container.shell.capture(f"kill -0 {pid}")[0].ok)


def test_files_arrive_with_modes_links_and_times_and_can_be_saved(bench, tmp_path):
    (tmp_path / "content").write_text("#!/bin/sh\necho ran\n")
    name = "/src/sub/it's 长" + "g" * 120
    container = bench.start()
    files = [File("/src"), File("/src/sub"), File(name, 0o755, tmp_path / "content"), File("/src/link", link=name[5:])]
    container.unpack(tar_stream(files, mtime=1_000_000_000, uid=0, gid=0))
    assert say(container, "cd /src; stat -c %Y sub; stat -Lc '%Y %a' link; ./link") == "1000000000\n1000000000 755\nran"

    say(container, "echo 1 >/src/a; echo 2 >/tmp/a; echo 3 >$HOME/a; mkdir -m 0 /src/shut")
    image = bench.save(container)
    assert bench.engine.holds(image)
    for _ in range(2):
        copy = bench.start(image=image)
        assert say(copy, "cat /src/a /tmp/a $HOME/a; echo changed >/src/a") == "1\n2\n3"
        copy.remove()

    second = bench.start(image=image)
    say(second, "rm /tmp/a; rm -r /src/sub; mkdir /src/sub; echo 4 >/src/sub/b")
    assert say(bench.start(image=bench.save(second)), "cat /src/a /src/sub/*; ls /tmp/a 2>/dev/null || :") == "1\n4"


def test_without_a_network_there_is_only_its_own_loopback(bench):
    container = bench.start()
    assert say(container, "tail -n +3 /proc/net/dev | grep -v 'sit0\\|tunl0' | cut -d: -f1") == "lo"
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not container.shell.capture(f"bash -c ': </dev/tcp/127.0.0.1/{server.getsockname()[1]}'")[0].ok
    serve = "import socket as s; a = s.create_server(('localhost', 7000)); s.create_connection(('localhost', 7000))"
    say(container, f'PATH=/usr/bin:$PATH python3 -c "{serve}"')


def test_mounts_and_nodes_are_as_asked_and_nothing_is_privileged(bench, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/f").write_text("given")
    container = bench.start(
        mounts=(Mount(f"{tmp_path}/in", "/opt/new/in"), Mount(f"{tmp_path}/out", "/out", read_only=False)),
        exposure=Exposure(nodes=(Node("/dev/zero", "/dev/dri/card7"),), env={"GIVEN": "yes"}),
        shm_size_bytes=100 << 20,
    )
    assert say(
        container, "cp /opt/new/in/f /out/; echo $GIVEN; ls /dev/dri; head -c3 /dev/dri/card7 | wc -c"
    ).split() == [
        "yes",
        "card7",
        "3",
    ]
    assert (tmp_path / "out/f").read_text() == "given"
    assert say(container, "find /dev -type b; df -m --output=size /dev/shm | tail -1") == "100"
    for script in ("touch /opt/new/in/g", "mount -o remount,rw,bind /opt/new/in", "[ -w /proc/sys/vm/swappiness ]"):
        assert not container.shell.capture(script)[0].ok, script


def test_the_compiler_cache_outlives_containers(bench):
    say(bench.start(ccache=True), f"echo warm >{CCACHE_PATH}/f")
    assert say(bench.start(ccache=True), f"cat {CCACHE_PATH}/f") == "warm"


def test_a_memory_kill_is_known_as_one(bench):
    container = bench.start(memory_bytes=64 << 20)
    assert container.memory_kills() == 0
    outcome, _ = container.shell.capture(
        "PATH=/usr/bin:$PATH python3 -c 'import time; x = b\"x\" * 300_000_000; time.sleep(60)'"
    )
    assert outcome.exit_code == 137 and container.memory_kills() > 0


def test_cancelling_stops_a_script_and_removal_leaves_no_process(bench):
    container = bench.start()
    pid = container.host_pid()
    assert is_running(pid)
    with pytest.raises(CancelledError):
        container.shell.run("echo begun; sleep 99", lambda _: bench.cancel.set(), timeout_seconds=99)
    container.remove()
    assert not is_running(pid)


def test_a_container_killed_from_outside_is_an_engine_error(bench):
    container = bench.start()
    pid = container.host_pid()
    with pytest.raises(EngineError, match="ended unexpectedly"):
        container.shell.run(
            "printf .; sleep 99", lambda out: out == b"." and os.kill(pid, signal.SIGKILL), timeout_seconds=99
        )


OWNER = """
import sys, threading
from {module} import {engine}
from orchestrator.engines.seam import ContainerSpec
container = {engine}().start(ContainerSpec(sys.argv[1], "owned", "pinned"), cancel=threading.Event())
pid = container.host_pid()
container.shell.run("trap '' TERM HUP; echo begun; sleep 99", lambda _: print(pid, flush=True), timeout_seconds=99)
"""


def test_a_container_dies_with_its_owner(bench):
    kind = type(bench.engine)
    program = OWNER.format(module=kind.__module__, engine=kind.__name__)
    with subprocess.Popen([sys.executable, "-c", program, bench.spec.image], stdout=subprocess.PIPE) as owner:
        pid = int(owner.stdout.readline())
        assert is_running(pid)
        owner.kill()
    wait_until(lambda: not is_running(pid))
