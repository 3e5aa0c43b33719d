"""Good days: placement, files and reports."""

import asyncio
import json
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.cluster.folder import open_folder
from orchestrator.execute.observer import Observer
from orchestrator.results.record import Status
from orchestrator.store.blobs import artifact_blobs
from orchestrator.workflows.running import run_matrix
from tests.cluster.labs import Activities, Holder, hosts
from tests.devices.count_library import build_count_libraries
from tests.devices.stand_in import custom_card
from tests.needs import need

ON_A_CARD = {"vendor": "acme", "gpu": {"wait": 100}, "build": "echo built >out"}


def report(name):
    cases = f'<testcase name="a{name}"/><testcase name="b{name}"><skipped/></testcase>'.replace('"', '\\"')
    return f'echo "<testsuite>{cases}</testsuite>" >"$MATRIX_RESULTS/tests.xml"'


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    need("gcc")
    return build_count_libraries(tmp_path_factory.mktemp("libraries")) / "drivers/nvidia"


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_the_gpu_side_builds_nothing_and_gives_what_a_local_run_does(
    lab, project, write_matrix, driver, engine, request, monkeypatch
):
    cards = [lab.workers["alpha"], lab.workers["beta"]]
    for worker in cards:
        shutil.copytree(driver, worker.host.root, dirs_exist_ok=True)
    image = request.getfixturevalue("lab_docker").image if engine == "docker" else "host"
    project.write({"main.c": "int main(void) { return 0; }\n", "名 字.txt": "文"})
    entry = {"vendor": "nvidia", "arch": "sm_90", "gpu": 1, "image": image, "junit": True, "setup": "echo a >ready"}
    entry |= {"build": "cc main.c -o main", "artifacts": ["main", "名 字.txt"]}
    suite = {"run": ["./main", "test -s ready", report("$MATRIX_SHARD")], "shards": 2}
    matrix = write_matrix({"甲 gpu": entry | {"test": {"all": suite}}})
    made = [worker.stored("state") for worker in cards]
    with lab.running(matrix) as running:
        remote = running.result()
    for name in ("PATH", "SAMEBUILD_DEVICE_ROOT", "DOCKER_HOST"):
        monkeypatch.setenv(name, cards[0].env[name])
    local = run_matrix(matrix, reports=project.path / "local")

    (there,), (here,) = remote.run.entries, local.run.entries
    assert (there.status, here.status) == ("passed", "passed"), (there.reason, here.reason)
    assert (hosts(there)[:2], sorted(hosts(there)[2:])) == (["builder"] * 2, ["alpha", "beta"])
    assert all(worker.stored("state") <= before for worker, before in zip(cards, made, strict=True))
    assert (there.tests.passed, there.tests.skipped, there.inputs.engine) == (2, 2, engine)
    assert (there.artifacts, there.tests) == (here.artifacts, here.tests)
    for artifact in there.artifacts:
        assert artifact_blobs(remote.folder.parent).path(artifact.sha256).samefile(remote.path(artifact.file))

    def files(stored):
        return {path.relative_to(stored.folder) for path in stored.folder.rglob("*")}

    assert files(remote) == files(local)


def test_what_no_host_can_serve_is_reported_with_each_hosts_reason(run):
    gpu = {"gpu": {"wait": "1h"}, "build": "true", "test": "true"}
    stored = run(
        {
            "image": {"image": "some/image", "build": "true"},
            "optional": {"vendor": "rare", "optional": True, **gpu},
            "arch": {"vendor": "acme", "arch": "a2", **gpu},
            "secret": {"secrets": ["NOT_SET_ANYWHERE"], "build": "true"},
        }
    )
    image, optional, arch, secret = stored.run.entries
    assert [each.status for each in stored.run.entries] == ["error", "skipped", "built", "error"]
    assert re.match("no host can build it .alpha, beta, builder: no Docker engine", image.reason)
    assert "alpha, beta, builder: needs 1 rare device" in optional.reason
    assert arch.incomplete
    assert "a1 does not suit a2" in arch.reason
    assert "NOT_SET_ANYWHERE is not set" in secret.reason
    assert stored.run.exit_code == 3


def test_the_client_moves_each_source_and_artifact_once_and_never_a_state(lab, run, project, monkeypatch):
    from distributed.comm.tcp import TCP

    sizes, read, write = [], TCP.read, TCP.write

    async def counted_read(self, *arguments, **options):
        message = await read(self, *arguments, **options)
        sizes.append(len(message) if isinstance(message, bytes) else 0)
        return message

    async def counted_write(self, *arguments, **options):
        sizes.append(size := await write(self, *arguments, **options))
        return size

    monkeypatch.setattr(TCP, "read", counted_read)
    monkeypatch.setattr(TCP, "write", counted_write)
    size, beta = 6 << 20, lab.workers["beta"]
    project.write({"big": os.urandom(size)})
    build = ["(cat big; echo) >out", f"head -c {size} /dev/urandom >objects"]
    entry = {"vendor": "zeta", "gpu": 1, "build": build, "artifacts": ["out"], "reuse": True}
    entries = {"warm": entry | {"test": f'[ "$(cat big objects | wc -c)" = {2 * size} ]'}}
    (first,) = run(entries).run.entries
    assert (first.status, hosts(first)) == ("passed", ["builder", "beta"]), first.reason
    assert sum(sizes) // size == 2
    assert max(sizes) < 5 << 20
    sizes.clear()
    moved = beta.stored("moved")
    (second,) = run(entries).run.entries
    assert (second.status, second.build_reused, second.artifacts) == ("passed", True, first.artifacts)
    assert sum(sizes) < 1 << 20
    assert moved >= beta.stored("moved") != set()


def test_output_comes_while_the_step_runs_and_secrets_stay_out_of_dask_and_every_log(lab, run, monkeypatch):
    holder, secret, kept = Holder(lab.workers["beta"]), "correct-horse-battery", []
    monkeypatch.setenv("TOKEN", secret)

    class Opener(Observer):
        def said(self, name, output):
            assert secret.encode() not in output
            if b"holding" in output:
                kept.append(all_that_dask_keeps(lab))
                holder.let_go()

    entry = holder.keys("test") | {"secrets": ["TOKEN"], "build": ['echo "$TOKEN"', "echo ${#TOKEN} $TOKEN | tee kept"]}
    before = {name: worker.stored("*") for name, worker in lab.workers.items()}
    stored = run({"live": entry | {"test": ["seq 20", holder.script, 'grep -q "$TOKEN" kept']}}, observer=Opener())
    (entry,) = stored.run.entries
    assert (entry.status, hosts(entry)) == ("passed", ["builder", "beta"]), entry.reason
    assert stored.path(f"{entry.folder}/build.log").read_text().splitlines()[1].split()[0] == str(len(secret))
    left = [item for name, worker in lab.workers.items() for item in worker.stored("*") - before[name]]
    assert all(item.startswith("source-") for item in left)
    assert "run_step" in kept[0]
    assert not any(text in kept[0] for text in (secret, holder.mark))
    for path in filter(Path.is_file, [*lab.root.rglob("*"), *stored.folder.rglob("*")]):
        assert secret.encode() not in path.read_bytes(), path


def all_that_dask_keeps(lab):
    from orchestrator.cluster.connection import connected

    async def dump():
        async with connected(open_folder(lab.folder)) as client:
            calls = await client.run_on_scheduler(lambda dask_scheduler: pickled_calls(dask_scheduler))
            return repr([calls, await client.scheduler.dump_cluster_state(exclude=[]), await client.get_worker_logs()])

    def pickled_calls(scheduler):
        return __import__("pickle").dumps([task.run_spec for task in scheduler.tasks.values()])

    return asyncio.run(dump())


@pytest.mark.parametrize("freed", ["alpha", "beta"])
def test_a_test_takes_whichever_card_is_idle_first(lab, write_matrix, freed):
    activities, cards = Activities(), {name: ExitStack() for name in ("alpha", "beta")}
    moved = {name: lab.workers[name].stored("moved") for name in cards if name != freed}
    with cards["alpha"], cards["beta"]:
        for name, stack in cards.items():
            stack.enter_context(lab.workers[name].holding(custom_card(0)))
        with lab.running(write_matrix({"waits": ON_A_CARD | {"test": "test -s out"}}), activities) as running:
            activities.await_all("on alpha", "on beta", "held by a local run")
            cards[freed].close()
            (entry,) = running.result().run.entries
    assert (entry.status, hosts(entry)) == ("passed", ["builder", freed]), entry.reason
    assert all(lab.workers[name].stored("moved") <= before for name, before in moved.items())


def test_a_test_that_gets_no_card_in_time_names_the_holders(lab, run):
    with lab.workers["alpha"].holding(custom_card(0)), lab.workers["beta"].holding(custom_card(0)):
        (entry,) = run({"late": ON_A_CARD | {"gpu": {"wait": 0}, "test": "true"}}).run.entries
    assert (entry.status, entry.incomplete) == ("built", True)
    assert re.search("did not get 1 idle acme device within 0 s: alpha.*held by a local run", entry.reason)


def test_a_shard_waits_anew_while_its_siblings_get_the_card(lab, write_matrix, monkeypatch):
    from orchestrator.cluster.entries import RemoteEntry

    holder, end = Holder(lab.workers["beta"]), RemoteEntry.end

    def ending(self, task, error):
        if "other steps in the cluster hold them" in str(error):
            holder.let_go()
        end(self, task, error)

    monkeypatch.setattr(RemoteEntry, "end", ending)
    split = {"gpu": {"wait": 0}, "test": {"all": {"run": holder.script, "shards": 2}}}
    with lab.running(write_matrix({"split": ON_A_CARD | holder.keys("test") | split})) as running:
        (entry,) = running.result().run.entries
    assert (entry.status, holder.starts()) == ("passed", {"beta": 2}), entry.reason


def test_a_worker_that_joins_serves_the_shard_that_waits(lab, write_matrix):
    beta = lab.workers["beta"]
    beta.kill()
    holder = Holder(lab.workers["alpha"], beta)
    entry = ON_A_CARD | holder.keys("test") | {"test": {"all": {"run": holder.script, "shards": 2}}}
    with lab.running(write_matrix({"split": entry})) as running:
        holder.await_start()
        lab.ready()
        holder.await_start(2)
        holder.let_go()
        (entry,) = running.result().run.entries
    assert (entry.status, holder.starts()) == ("passed", {"alpha": 1, "beta": 1}), entry.reason


def test_builds_wait_for_the_host_without_cards_until_build_wait_is_over(lab, write_matrix, tmp_path, monkeypatch):
    holder, builder = Holder(*lab.workers.values()), lab.workers["builder"]
    matrix = write_matrix({f"e{n}": holder.keys() | {"env": {"N": n}} for n in range(3)})
    with lab.running(matrix) as running:
        holder.await_start(2)
        shutil.copytree(lab.folder, tmp_path / "keys")
        (tmp_path / "keys/cluster.json").write_text(json.dumps({"address": lab.address, "build_wait": "1s"}))
        monkeypatch.setattr(lab, "folder", tmp_path / "keys")
        with lab.running(write_matrix({"impatient": {"build": "true"}})) as other:
            assert other.result().run.entries[0].host in ("alpha", "beta")
        holder.let_go(builder)
        assert running.result().run.exit_code == 0
    assert holder.starts() == {"builder": 3}


def test_a_dockerfile_its_context_and_what_it_added_travel(run, project, lab_docker):
    dockerfile = f"FROM {lab_docker.image}\nARG WORD\nCOPY . /context\nRUN echo $WORD >/word\n"
    project.write(
        {
            ".gitignore": "ignored-by-git\n",
            "Dockerfile": dockerfile,
            "image/.dockerignore": "# comment\n\nprivate\n",
            "image/private": "",
            "image/ignored-by-git": "#!/bin/sh\ncat /word\n",
        }
    )
    (project.path / "image/link").symlink_to("ignored-by-git")
    image = {"dockerfile": "Dockerfile", "context": "image", "args": {"WORD": "hello"}}
    test = ['[ "$(/context/link)" = hello ]', "[ ! -e /context/private ]"]
    (entry,) = run({"recipe": {"image": image, "vendor": "zeta", "gpu": 1, "test": test}}).run.entries
    assert (entry.status, hosts(entry), entry.notes) == ("passed", ["builder", "beta"], []), entry.reason


def test_a_build_that_cannot_be_moved_is_made_again_where_it_is_tested(run, lab_docker):
    build = ["echo built >out", 'rm "$(command -v tar)"']
    entry = ON_A_CARD | {"image": lab_docker.tiny_image, "vendor": "zeta", "build": build, "test": "test -s out"}
    (entry,) = run({"unmovable": entry}).run.entries
    assert (entry.status, hosts(entry)) == ("passed", ["beta", "beta"]), entry.reason
    assert re.fullmatch("built again where it is tested .beta: .* the image lacks GNU find.*", *entry.notes)


def test_a_host_that_turns_out_to_lack_a_compiler_is_followed_by_others(run):
    (entry,) = run({"lacking": {"compilers": ["no-such-cc"], "build": "true"}}).run.entries
    assert entry.status is Status.ERROR
    assert all(host in f"{entry.host} {entry.notes}" for host in ("alpha", "beta", "builder"))


def test_verify_builds_on_two_hosts(lab, project, write_matrix):
    write_matrix({"same": {"build": "echo same >out", "artifacts": ["out"]}})
    done = project.samebuild("verify", "--cluster", lab.folder)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stdout
    runs = [json.loads(path.read_text()) for path in project.path.glob("reports/2*/run.json")]
    used = {run["entries"][0]["host"] for run in runs}
    assert len(used) == 2
    assert all(host in done.stdout for host in used)


@pytest.fixture
def command(lab, project, capsys, monkeypatch):
    from orchestrator.cli import main

    def command(*arguments):
        monkeypatch.chdir(project.path)
        assert main([*arguments, str(lab.folder)]) == 0
        return capsys.readouterr().out

    return command


def test_devices_and_status_show_the_whole_lab(command, write_matrix):
    write_matrix({"any": {"build": "true"}})
    devices = [each for each in json.loads(command("devices", "--json", "--cluster")) if each["vendor"] != "nvidia"]
    found = [(each["host"], each["id"], each["idle"]) for each in devices]
    assert found == [("alpha", "acme-0", True), ("beta", "acme-0", True), ("beta", "zeta-0", True)]
    assert re.search(r"^beta +zeta +0 +zeta-0 .* idle$", command("devices", "--cluster"), re.M)
    assert re.search(r"^alpha +\d+ +\d+ GiB +2 +embedded +1 nvidia", command("cluster", "status"), re.M)
