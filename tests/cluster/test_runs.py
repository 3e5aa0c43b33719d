"""Good days: placement, files and reports."""

import json
import os
import re
from pathlib import Path

import pytest

from orchestrator.execute.observer import Observer
from orchestrator.results.record import Status
from orchestrator.store.blobs import artifact_blobs
from tests.devices.stand_in import custom_card
from tests.needs import need

REPORT = """echo '<testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase></testsuite>' \
>"$MATRIX_RESULTS/tests.xml" """


def on(worker):
    """Entry keys that only one worker can serve."""
    (worker.folder / worker.name).mkdir(exist_ok=True)
    return {"volumes": [f"{worker.name}:/gate"]}


def hosts(stored):
    return {entry.name: entry.host for entry in stored.run.entries}


def test_entries_go_to_their_vendors_cards_and_match_a_local_run(lab, project, write_matrix):
    need("cc")
    project.write({"main.c": "int answer(void) { return ANSWER; }\n", "名 字.txt": "文"})

    def entry(answer, **keys):
        build = f"cc -shared -DANSWER={answer} main.c -o lib.so"
        return {"build": build, "test": REPORT, "junit": True, "artifacts": ["lib.so", "名 字.txt"], **keys}

    write_matrix({"甲 acme": entry(1, vendor="acme", gpu=1), "zeta": entry(2, vendor="zeta", gpu=2), "cpu": entry(3)})
    remote = project.run("--cluster", lab.folder)
    project.write({f"{vendor}.json": json.dumps([custom_card(0), custom_card(1)]) for vendor in ("acme", "zeta")})
    local = project.run("--reports", "local")

    assert (remote.exit_code, local.exit_code) == (0, 0), (remote, local)
    assert [remote.entries[name]["host"] for name in ("甲 acme", "zeta")] == ["alpha", "beta"]
    assert remote.entries["zeta"]["lease"]["devices"] == ["zeta-0", "zeta-1"]
    for name, entry in remote.entries.items():
        assert entry["tests"] == {"passed": 1, "failed": 0, "errored": 0, "skipped": 1}
        assert (entry["artifacts"], entry["tests"]) == (local.entries[name]["artifacts"], local.entries[name]["tests"])
        for artifact in entry["artifacts"]:
            stored = artifact_blobs(remote.folder.parent).path(artifact["sha256"])
            assert stored.samefile(remote.folder / artifact["file"])

    def files(outcome):
        return {path.relative_to(outcome.folder) for path in (outcome.folder / "entries").rglob("*")}

    assert files(remote) == files(local)
    assert "Traceback" not in remote.stderr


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
    assert re.match("no host can build it .alpha: no Docker engine", image.reason)
    assert "alpha, beta, gamma: needs 1 rare device" in optional.reason
    assert arch.incomplete
    assert "a1 does not suit a2" in arch.reason
    assert "NOT_SET_ANYWHERE is not set" in secret.reason
    assert stored.run.exit_code == 3


def test_a_second_run_goes_where_it_is_warm_and_moves_no_file_again(lab, run, project, monkeypatch):
    from orchestrator.cluster.lab import Lab

    moved, ask = [], Lab.ask

    async def counting(self, peer, request, *arguments):
        answer = await ask(self, peer, request, *arguments)
        pieces = {"receive": arguments and arguments[0], "fetch": answer}.get(request, ())
        moved.append((peer.name, request, sum(len(piece.content) for piece in pieces)))
        return answer

    def total(kind):
        return sum(size for _, request, size in moved if request == kind)

    monkeypatch.setattr(Lab, "ask", counting)
    size = 9 << 20
    project.write({"big": os.urandom(size)})
    entries = {f"warm-{n}": {"build": f"(cat big; echo {n}) >out", "artifacts": ["out"]} for n in range(4)}
    first = run(entries)
    assert total("receive") // size == len(set(hosts(first).values()))
    assert total("fetch") // size == 4
    assert max(size for _, _, size in moved) <= 4 << 20
    moved.clear()
    second = run(entries)
    assert hosts(second) == hosts(first)
    assert all(entry.build_reused for entry in second.run.entries)
    assert (total("receive"), total("fetch")) == (0, 0)
    assert second.path(second.run.entries[3].artifacts[0].file).read_bytes().endswith(b"3\n")


def test_output_comes_while_the_entry_runs_and_secrets_stay_out_of_every_log(lab, run, monkeypatch):
    alpha, secret = lab.workers["alpha"], "correct-horse-battery"
    monkeypatch.setenv("TOKEN", secret)

    class Opener(Observer):
        def said(self, name, output):
            assert secret.encode() not in output
            if b"knock" in output:
                (alpha.folder / "alpha/heard").touch()

    build = 'echo "$TOKEN"; echo ${#TOKEN}; echo knock; seq 20; until [ -e /gate/heard ]; do sleep 0.02; done'
    stored = run({"live": {"build": build, "secrets": ["TOKEN"], "timeout": 60, **on(alpha)}}, observer=Opener())
    (entry,) = stored.run.entries
    assert entry.status is Status.BUILT, entry.reason
    assert stored.path(f"{entry.folder}/build.log").read_text().splitlines()[1] == str(len(secret))
    assert secret not in scheduler_memory(lab)
    for path in filter(Path.is_file, [*lab.root.rglob("*"), *stored.folder.rglob("*")]):
        assert secret.encode() not in path.read_bytes(), path


def scheduler_memory(lab):
    import asyncio

    from orchestrator.cluster.connection import connected
    from orchestrator.cluster.folder import open_folder

    async def dump():
        async with connected(open_folder(lab.folder)) as client:
            return repr([await client.scheduler.dump_state(exclude=[]), await client.get_worker_logs()])

    text = asyncio.run(dump())
    assert "seat-" in text
    return text


def test_a_free_host_takes_over_what_waits_on_a_warm_one(lab, run):
    """All three are warm on alpha, which has two seats. None can end until the third has begun."""
    names = ["one", "two", "three"]
    assert set(hosts(run({name: {"build": "true", **on(lab.workers["alpha"])} for name in names})).values()) == {
        "alpha"
    }
    (meeting := lab.root / "meeting").mkdir()
    build = 'touch "/meeting/$MATRIX_ENTRY"; until [ "$(ls /meeting | wc -l)" = 3 ]; do sleep 0.02; done'
    stored = run({name: {"build": build, "timeout": 60, "volumes": [f"{meeting}:/meeting:rw"]} for name in names})
    assert stored.run.exit_code == 0
    assert list(hosts(stored).values()).count("alpha") == 2


def test_a_local_lease_holds_the_card_and_those_who_wait_for_it_hold_no_seat(lab, run, monkeypatch):
    from contextlib import ExitStack

    from tests.devices.stand_in import custom_vendor, leasing

    monkeypatch.setenv("SAMEBUILD_LEASE_DIR", lab.workers["alpha"].env["SAMEBUILD_LEASE_DIR"])
    waiting = set()

    class Releaser(Observer):
        def doing(self, name, activity):
            if "held by a local run" in activity:
                waiting.add(name)
            if len(waiting) == 3:
                local.close()

    with ExitStack() as local:
        local.enter_context(leasing(custom_vendor([custom_card(0)]), holder="a local run"))
        entry = {"vendor": "acme", "gpu": {"wait": 60}, "test": "true"}
        stored = run({f"card-{n}": entry for n in range(3)}, observer=Releaser())
    assert (stored.run.exit_code, len(waiting)) == (0, 3)


def test_a_dockerfile_and_its_context_travel(run, project, gamma_docker):
    dockerfile = f"FROM {gamma_docker.tiny_image}\nARG WORD\nCOPY . /context\nRUN echo $WORD >/word\n"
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
    stored = run({"recipe": {"image": image, "test": ['[ "$(/context/link)" = hello ]', "[ ! -e /context/private ]"]}})
    (entry,) = stored.run.entries
    assert (entry.status, entry.host, entry.inputs.engine) == ("passed", "gamma", "docker"), entry.reason


def test_a_host_that_turns_out_to_lack_a_compiler_is_followed_by_others(run):
    (entry,) = run({"lacking": {"compilers": ["no-such-cc"], "build": "true"}}).run.entries
    assert entry.status is Status.ERROR
    assert all(host in f"{entry.host} {entry.notes}" for host in ("alpha", "beta", "gamma"))


def test_verify_builds_on_two_hosts(lab, project, write_matrix):
    write_matrix({"same": {"build": "echo same >out", "artifacts": ["out"]}})
    done = project.samebuild("verify", "--cluster", lab.folder)
    assert done.returncode == 0, done.stdout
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
    devices = [
        each for each in json.loads(command("devices", "--json", "--cluster")) if each["vendor"] in ("acme", "zeta")
    ]
    found = [(each["host"], each["id"], each["idle"]) for each in devices]
    assert found == [("alpha", "acme-0", True), ("beta", "zeta-0", True), ("beta", "zeta-1", True)]
    assert re.search(r"^beta +zeta +1 +zeta-1 .* idle$", command("devices", "--cluster"), re.M)
    assert re.search(r"^gamma +\d+ +\d+ GiB +2 +embedded", command("cluster", "status"), re.M)
