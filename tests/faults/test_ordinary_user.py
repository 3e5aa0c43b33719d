"""Without root. When the tests run as root, they become `nobody` for these."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.aftermath import assert_tidy
from tests.needs import need
from tests.support.projects import REPOSITORY
from tests.support.reports import junit

NOBODY = 65534


def _opening(paths, stage):
    """Shell text for a private mount namespace, which covers the closed folders above `paths`, but for those."""
    closed = {path: [above for above in path.parents if not above.stat().st_mode & 1] for path in sorted(paths)}
    hidden = [path for path in closed if closed[path]]
    commands = []
    for number, path in enumerate(hidden):
        commands += [["mkdir", "-p", f"{stage}/{number}"], ["mount", "--rbind", path, f"{stage}/{number}"]]
    commands += [["mount", "-t", "tmpfs", "-o", "mode=755", "cover", top] for top in {closed[p][-1] for p in hidden}]
    for number, path in enumerate(hidden):
        commands += [["mkdir", "-p", path], ["mount", "--move", f"{stage}/{number}", path]]
    return "".join(f"{shlex.join(map(str, command))}\n" for command in commands)


@pytest.fixture
def as_user(project, isolated, tmp_path):
    """Runs Python in the project as an ordinary user."""

    def run(*args, socket=None):
        command = [sys.executable, *map(str, args)]
        if os.geteuid() == 0:
            need("setpriv", "unshare")
            if tmp_path.stat().st_uid == 0:
                subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", tmp_path, isolated], check=True)
            needed = {Path(sys.base_prefix), Path(sys.prefix), REPOSITORY, tmp_path, isolated}
            needed |= {socket.parent} if socket else set()
            group = socket.stat().st_gid if socket else NOBODY
            script = f"mount -t tmpfs stage /dev/shm\numask 022\n{_opening(needed, '/dev/shm')}"
            script += f"cd {shlex.quote(str(project.path))}\n"
            become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={group}"]
            command = ["unshare", "--mount", "sh", "-ec", f'{script}exec "$@"', "sh", *become, *command]
        env = os.environ | {"PYTHONPATH": str(REPOSITORY), "USER": "nobody"}
        return subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)

    return run


def test_the_embedded_engine_keeps_its_contract(as_user, tmp_path):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/inner", "-k", "embedded"]
    done = as_user("-m", "pytest", *options, REPOSITORY / "tests/engines/test_contract.py")
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_a_whole_run_on_both_engines_leaves_only_the_users_own_files(
    project, entries, as_user, docker, isolated, tmp_path
):
    need("gcc")
    project.write({"main.c": "int main(void) { return 0; }\n"})
    (tmp_path / "shared").mkdir()
    shut = "mkdir -p shut/in; touch shut/in/f; chmod 0 shut/in/f shut/in shut"
    entries(
        {
            "host": {"image": "host", "reuse": True},
            "docker": {"image": docker.image},
            "volume": {
                "image": docker.tiny_image,
                "build": "mkdir /shared/folder; touch main /shared/folder/file; ln -s /bin/sh /shared/link",
                "volumes": [{"source": f"{tmp_path}/shared", "target": "/shared", "writable": True}],
                "test": junit(),
            },
        },
        setup=shut,
        build="gcc -c main.c && gcc main.o -o main",
        test=["./main", junit()],
        artifacts="main",
    )
    socket = Path(docker.host.removeprefix("unix://"))
    for reused in (False, True):
        (tmp_path / "project/README").write_text(str(reused))  # that root inside never opened it is seen from outside
        done = as_user("-m", "orchestrator", "run", "--json", socket=socket)
        assert done.returncode == 0, done.stderr
        assert [entry["build_reused"] for entry in json.loads(done.stdout)["entries"]] == [reused, reused, False]
        assert (tmp_path / "shared/folder/file").exists()
        user = str(tmp_path.stat().st_uid)
        foreign = subprocess.run(["find", tmp_path, isolated, "!", "-uid", user], capture_output=True, text=True)
        assert foreign.stdout == ""
        subprocess.run(["rm", "-r", *(tmp_path / "shared").iterdir()], check=True)
    assert_tidy(project, docker)


def test_where_user_namespaces_are_refused_the_message_says_what_to_do(project, entries):
    entries({"cached": {}, "fresh": {"build": ":", "optional": True}}, image="host", build="true", test=junit())
    assert project.run("cached").exit_code == 0
    # The limit belongs to the new namespace, so the machine's own is untouched.
    refusing = ["unshare", "-r", "sh", "-ec", 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
    command = [*refusing, sys.executable, "-m", "orchestrator", "run", "--json"]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True)

    results = json.loads(done.stdout)["entries"]
    assert (done.returncode, [entry["status"] for entry in results]) == (3, ["error", "skipped"]), done.stderr
    assert all("needs unprivileged user namespaces" in entry["reason"] for entry in results), done.stderr
