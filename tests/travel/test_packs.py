"""A state packed under one cache folder and unpacked under another, as between two hosts."""

import threading
import uuid
from contextlib import contextmanager
from dataclasses import replace

import pytest

from orchestrator.errors import DamagedPackError, SamebuildError
from orchestrator.execute.executor import execute
from orchestrator.execute.host import Host
from orchestrator.execute.observer import Observer
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options
from orchestrator.plan.planning import plan_entry
from orchestrator.travel.packing import pack_state
from orchestrator.travel.unpacking import unpack_state
from orchestrator.workflows.checkout import Checkout

SETUP = (
    "cd $MATRIX_PREFIX; mkdir -p old/deep turns; echo 1 >old/deep/x; echo 1 >turns/x; echo aaa >same; touch -d @5 same"
)
BUILD = """cd $MATRIX_PREFIX; rm -r old turns; ln -s same turns; echo bbb >same; touch -d @5 same; rm /src/gone
mkdir shut; echo made >"shut/new
line 名"; ln shut/new* hard; chmod 500 shut; chmod 4711 hard; mkfifo pipe; cp /src/word ."""
SURVEY = """id -u
find /src $MATRIX_PREFIX $MORE -printf '%p %y %m %U %n %l\\n' -type f -printf '%Ts ' -exec cat {} ';' | sort"""


class Hosts:
    """One entry, on hosts that differ in their cache folder."""

    def __init__(self, project, monkeypatch, **entry):
        self._project, self._monkeypatch, self.fetched = project, monkeypatch, []
        project.write({"gone": "", "word": "one\n"})
        settings = {"name": "lib", "setup": SETUP, "build": BUILD, "test": SURVEY, "junit": False}
        project.matrix({"git": False, "entries": [settings | entry]})

    @contextmanager
    def on(self, name):
        self._folder = self._project.path.parent / name
        self._monkeypatch.setenv("SAMEBUILD_CACHE_DIR", str(self._folder / "cache"))
        matrix = load_matrix(self._project.path / "matrix.yaml")
        self.plan = plan_entry(Checkout(matrix, self._folder).resolve(matrix.entries[0], Options()))
        with Host(self._folder, cancel=threading.Event(), observer=Observer()) as self._host:
            yield

    def execute(self, steps, state=None):
        for step in steps:
            claim = self._host.capacity.claim(cpus=None, memory_bytes=None)
            result = execute(step, state, self._host, claim, self._folder / "run")
            claim.finish()
            assert result.record.ok, result
            state = result.state
        return state

    def survey(self, state):
        self.execute(self.plan.testing[0], state)
        return (self._folder / "run/entries/lib/test.log").read_text()

    def pack(self, state):
        return pack_state(state, self.plan.building[0], self._host)

    def unpack(self, packed, alter=bytes):
        def fetch(pack):
            self.fetched.append(pack)
            content = alter(packed.files[pack.sha256].read_bytes())
            return [content[:7], b"", content[7:]]

        self.fetched.clear()
        return unpack_state(packed.shipment, fetch, self.plan.building[0], self._host)


@pytest.mark.parametrize("engine", ["embedded", "docker", "podman"])
def test_the_tests_see_the_same_files_on_the_other_host(request, project, monkeypatch, engine):
    entry = {"image": "host"}
    if engine != "embedded":
        entry = {"image": request.getfixturevalue(engine).tiny_image, "user": "1234", "shell": "sh"}
    hosts = Hosts(project, monkeypatch, **entry)
    with hosts.on("builder"):
        state = hosts.execute(hosts.plan.building)
        there, packed = hosts.survey(state), hosts.pack(state)
    with hosts.on("tester"):
        assert hosts.survey(hosts.unpack(packed)) == there
    assert "bbb" in there
    assert sum(pack.size_bytes for pack in packed.shipment.packs) < 500_000


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_recipe_travels_without_its_base_and_is_not_built_again(request, project, monkeypatch, engine):
    base = request.getfixturevalue(engine).tiny_image
    dockerfile = f"""FROM {base}
        RUN mkdir /kit /data && cat /proc/sys/kernel/random/uuid >/kit/id && chown -R 77 /kit /data && rm /bin/yes
        RUN echo {uuid.uuid4()} >/data/seed && echo 'dev:x:77:77::/tmp:/bin/sh' >/etc/passwd
        ENV MORE="/kit /data /bin/ -maxdepth 2"
        VOLUME /data
        USER dev
    """
    project.write({"image/Dockerfile": dockerfile})
    recipe = {"image": {"dockerfile": "image/Dockerfile"}, "shell": "sh", "build": "echo built >/data/out"}
    hosts = Hosts(
        project,
        monkeypatch,
        **recipe,
        test=SURVEY.replace("/src $MATRIX_PREFIX", "").replace("-type f", "-user 77 -type f"),
    )
    with hosts.on("builder"):
        state = hosts.execute(hosts.plan.building)
        there, packed = hosts.survey(state), hosts.pack(state)
    project.write({"image/Dockerfile": f"FROM {base}\nRUN false"})
    with hosts.on("tester"):
        state = hosts.unpack(packed)
        assert hosts.survey(state) == there
        again = hosts.pack(state)
    assert ("77\n" in there, "built" in there, "/bin/yes" in there) == (True, True, False)
    assert [pack.id for pack in again.shipment.packs] == [pack.id for pack in packed.shipment.packs]
    assert sum(pack.size_bytes for pack in again.shipment.packs + packed.shipment.packs) < 500_000


def test_only_what_a_host_lacks_is_packed_and_fetched(project, monkeypatch):
    hosts = Hosts(project, monkeypatch, image="host")
    with hosts.on("first"):
        setup = hosts.pack(hosts.execute(hosts.plan.building[:1]))
        assert hosts.pack(hosts.execute(hosts.plan.building[:1])).shipment == setup.shipment
    with hosts.on("second"):
        built = hosts.pack(hosts.execute(hosts.plan.building[1:], hosts.unpack(setup)))
    with hosts.on("first"):
        assert "bbb" in hosts.survey(hosts.unpack(built))
        assert hosts.fetched == [built.shipment.packs[1]]


@pytest.mark.parametrize(
    "alter", [lambda data: data[:-9], lambda data: b"", lambda data: data + b"x", lambda data: data[:99] + data[100:]]
)
def test_a_damaged_pack_leaves_no_state(project, monkeypatch, alter):
    hosts = Hosts(project, monkeypatch, image="host", setup="", build="true")
    with hosts.on("builder"):
        packed = hosts.pack(hosts.execute(hosts.plan.building))
    with hosts.on("tester"):
        with pytest.raises(DamagedPackError):
            hosts.unpack(packed, alter)
        hosts.unpack(packed)
        assert len(hosts.fetched) == 1


def test_another_image_of_the_same_name_is_refused(project, monkeypatch, docker):
    hosts = Hosts(project, monkeypatch, image=docker.tiny_image, setup="", build="true")
    with hosts.on("builder"):
        packed = hosts.pack(hosts.execute(hosts.plan.building))
    other = replace(packed.shipment, image=replace(packed.shipment.image, id="sha256:other", digest=None))
    with hosts.on("tester"), pytest.raises(SamebuildError, match="was sha256:other for the build"):
        hosts.unpack(replace(packed, shipment=other))
