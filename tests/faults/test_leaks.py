"""Secrets and credentials reach what needs them and are found nowhere afterwards; outputs stay in their folders."""

import base64
import functools
import http.server
import json
import subprocess
import threading
import uuid

import pytest

from orchestrator.folders import cache_id
from tests.faults.aftermath import assert_ends, assert_tidy, await_logs, command_lines
from tests.support.projects import Project
from tests.support.reports import junit


def new_secret():
    return f"s{uuid.uuid4().hex}"


def files_holding(words, *folders):
    """grep also sees names that are not text, and follows no link."""
    patterns = [f"-e{word}" for word in words]
    found = subprocess.run(["grep", "-rlF", *patterns, *folders], capture_output=True, text=True).stdout.splitlines()
    return found + [str(path) for folder in folders for path in folder.rglob("*") if any(w in path.name for w in words)]


def everything_in(daemon, images):
    """Settings, history and layers."""
    api = daemon.client.api
    for image in images:
        yield json.dumps([api.inspect_image(image), api.history(image)]).encode()
        yield b"".join(api.get_image(image))


@pytest.mark.parametrize("engine", ["embedded", "docker", "podman"])
def test_secrets_and_credentials_are_found_nowhere(project, entries, finish, isolated, tmp_path, request, engine):
    daemon = None if engine == "embedded" else request.getfixturevalue(engine)
    token, proxy, bare, index, configured = words = [new_secret() for _ in range(5)]
    env = {
        "TOKEN": token,
        "https_proxy": f"http://me:{proxy}@127.0.0.1:9",
        "ftp_proxy": f"me:{bare}@127.0.0.1:9",
        "PIP_INDEX_URL": f"https://{index}:@127.0.0.1:9/simple",
    }
    (isolated / "home/.pip").mkdir()
    (isolated / "home/.pip/pip.conf").write_text(f"[global]\nextra-index-url = https://me:{configured}@127.0.0.1:9/\n")
    (tmp_path / "gate").mkdir()
    show = 'env; set -x; : "$https_proxy" "$TOKEN"; set +x; printf "x:$TOKEN" >/tmp/t; base64 -w0 /tmp/t; rm /tmp/t'
    online = f'{show}; [ -n "$https_proxy" ] && [ -n "$ftp_proxy" ] && [ -n "$PIP_EXTRA_INDEX_URL" ]'
    case = '<testcase name=\\"$TOKEN\\"><failure message=\\"$TOKEN\\">$TOKEN</failure></testcase>'
    project.write({"image/Dockerfile": f"FROM {daemon and daemon.tiny_image}\nRUN env; echo {uuid.uuid4()} >/new\n"})
    entries(
        {
            "named": {"secrets": "TOKEN", "setup": online, "build": [show, '[ -n "$TOKEN" ]'], "test": [show, junit()]},
            "other": {"setup": online, "build": [show, '[ -z "$TOKEN$https_proxy$PIP_INDEX_URL" ]'], "test": junit()},
            "failing": {
                "secrets": "TOKEN",
                "test": f'echo "<testsuite>{case}</testsuite>" >$MATRIX_RESULTS/$TOKEN.xml',
            },
            "erring": {"secrets": "TOKEN", "build": 'echo "error: $TOKEN" >&2; false'},
            "in-artifact": {"secrets": "TOKEN", "build": 'echo "key=$TOKEN" >out', "artifacts": "out"},
            "in-name": {"secrets": "TOKEN", "build": "mkdir out; touch out/$TOKEN", "artifacts": "out"},
            "watched": {
                "secrets": "TOKEN",
                "network": True,
                "volumes": f"{tmp_path}/gate:/gate",
                "build": "echo stuck; until [ -e /gate/open ]; do sleep 0.05; done",
            },
        },
        image={"dockerfile": "image/Dockerfile"} if daemon else "host",
    )
    with (tmp_path / "terminal").open("w") as terminal:
        process = project.start("run", "--json", "--verbose", "-j", "7", env=env, stderr=terminal)
        await_logs(project, process, "stuck")
    seen = list(command_lines().values())
    if daemon:
        api, ours = daemon.client.api, {"label": f"samebuild.cache={cache_id()}"}
        seen += [json.dumps(api.inspect_container(each)) for each in api.containers(filters=ours | {"name": "watched"})]
    (tmp_path / "gate/open").touch()
    stdout = process.communicate()[0]

    held = ("failed", "holds the secret TOKEN")
    results = {entry["name"]: entry for entry in json.loads(stdout)["entries"]}
    expected = {
        "named": ("passed", ""),
        "other": ("passed", ""),
        "failing": ("failed", "(***)"),
        "erring": ("failed", ""),
    }
    for name, (status, reason) in (expected | {"in-artifact": held, "in-name": held, "watched": ("built", "")}).items():
        assert results[name]["status"] == status and reason in (results[name]["reason"] or ""), results[name]
    assert "TOKEN=***" in (tmp_path / "terminal").read_text()

    words.append(base64.b64encode(f"x:{token}".encode()).decode()[4:-4])
    assert files_holding(words, tmp_path, isolated / "cache") == []
    assert not [text for text in (*seen, stdout) if any(word in text for word in words)]
    if daemon:
        images = [image["Id"] for image in api.images(filters=ours)]
        assert len(images) >= 2  # the states that hold no secret are kept, and are searched here
        assert not [word for data in everything_in(daemon, images) for word in words if word.encode() in data]
    assert_tidy(project, daemon)


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_neither_archives_nor_comparisons_give_a_secret_away(project, entries, tmp_path, request, engine):
    token, index, short = new_secret() * 3, new_secret(), "t0ken"
    env = {"TOKEN": token, "SHORT": short, "PIP_INDEX_URL": f"https://me:{index}@127.0.0.1:9/simple"}
    pack = "echo $TOKEN >t; python3 -m zipfile -c a.whl t; tar czf out a.whl"
    cases = {
        "packed": {"secrets": "TOKEN", "build": pack},
        "index": {"setup": "echo $PIP_INDEX_URL | gzip >out"},
        "short": {"secrets": "SHORT", "build": "echo $SHORT $(cat version) >out"},
        "kept": {"secrets": "TOKEN", "build": "touch out", "test": [f"cd $MATRIX_RESULTS; {pack}; base64 t", junit()]},
    }
    image = "host" if engine == "embedded" else request.getfixturevalue(engine).image
    entries({name: keys | {"artifacts": "out"} for name, keys in cases.items()}, image=image)
    for version in "12":
        project.write({"version": version})
        outcome = project.run(env=env)
    assert "out holds the secret TOKEN" in outcome.entries["packed"]["reason"]
    assert "out holds the credentials of a URL" in outcome.entries["index"]["reason"]
    (kept,) = outcome.entries["kept"]["suites"][0]["files"]
    assert (outcome.folder / kept).read_text() == "***\n"
    assert "*** 2" in json.dumps(outcome.record["changes"])
    wrapped = base64.encodebytes(token.encode()).decode().split()[0]
    assert files_holding([token, index, wrapped], project.path / "reports") == []
    assert files_holding([short], outcome.folder) == [str(outcome.folder / "entries/short/source/out")]


def test_the_name_of_an_output_is_in_no_command_line(project, entries, docker, tmp_path):
    token = new_secret()
    (tmp_path / "noted").mkdir()
    spy = r"""printf '#!/bin/sh\necho %s "$*" >>/noted/calls; exec /bin/%s "$@"\n' $tool $tool >/usr/local/bin/$tool"""
    entry = {
        "secrets": "TOKEN",
        "volumes": f"{tmp_path}/noted:/noted:rw",
        "setup": f"for tool in ls cat readlink; do {spy}; chmod +x /usr/local/bin/$tool; done",
        "build": "mkdir out; echo >file; ln -s ../file out/$TOKEN",
        "artifacts": "out",
    }
    entries({"linked": entry}, image=docker.image)
    said = project.samebuild("run", env={"TOKEN": token})
    assert "holds the secret TOKEN" in said.stdout + said.stderr
    calls = (tmp_path / "noted/calls").read_text()
    assert {"ls", "cat", "readlink"} <= set(calls.split())
    assert token not in calls


def test_a_link_that_cannot_be_followed_is_refused(project, entries, docker):
    entry = {"build": "echo >file; ln -s file out; rm /usr/bin/readlink", "artifacts": "out"}
    entries({"linked": entry}, image=docker.image)
    said = project.samebuild("run")
    assert said.returncode == 1
    assert "out is a link to a file that cannot be read" in said.stdout + said.stderr


class _GitServer(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.command_lines += command_lines().values()
        if self.headers["Authorization"] == self.server.wanted:
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        return self.end_headers()

    def log_message(self, *_):
        pass


def test_a_git_urls_credentials_are_used_and_found_nowhere(project, entries, isolated, tmp_path):
    password, wrong = words = [new_secret(), new_secret()]
    library, part = Project(tmp_path / "served/library"), Project(tmp_path / "served/part")
    part.write({"file": "of the submodule"})
    part.commit()
    library.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", "../part/.git", "part")
    library.write({".gitmodules": '[submodule "part"]\npath = part\nurl = ../../part/.git\n'})
    library.commit()
    for each in (library, part):
        each.git("update-server-info")
    (isolated / "home/.gitconfig").write_text("[credential]\nhelper = store\n")
    handler = functools.partial(_GitServer, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.command_lines, server.wanted = [], f"Basic {base64.b64encode(f'me:{password}@'.encode()).decode()}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/library/.git"
        entries(
            {
                "right": {"sources": {"x": {"git": f"http://me:{password}%40@{place}"}}},
                "wrong": {"sources": {"x": {"git": f"http://me:{wrong}@{place}"}}},
                "in-a-script": {
                    "build": f"echo http://me:{password}@{place}",
                    "env": {"URL": f"http://me:{wrong}@{place}"},
                },
            },
            image="host",
            build='grep submodule "$MATRIX_SOURCES/x/part/file"',
        )
        outcome = project.run()
        server.shutdown()

    assert_ends(
        outcome, {"right": ("built", ""), "wrong": ("error", "Authentication failed"), "in-a-script": ("built", "")}
    )
    assert any("remote-http" in line for line in server.command_lines)
    shown = [*server.command_lines, outcome.stderr, project.samebuild("plan", "--json").stdout]
    assert not [text for text in shown if any(word in text for word in words)]
    assert files_holding(words, project.path / "reports", isolated) == []


@pytest.mark.parametrize("engine", ["embedded", "docker"])
def test_links_among_outputs_lead_nowhere(project, entries, docker, tmp_path, isolated, engine):
    private, outside = new_secret(), tmp_path / "outside"
    outside.mkdir()
    (outside / "private.xml").write_text(f'<testsuite><testcase name="{private}"/></testsuite>')
    before = (outside / "private.xml").stat()
    refused, absent = ("failed", "outside the entry's folders"), ("failed", "no artifact matches")
    cases = {
        "file": ({"build": "ln -s /given/private.xml out"}, refused),
        "relative": ({"build": "ln -s ../given/private.xml out"}, refused),
        "chain": ({"build": "ln -s /given/private.xml a; ln -s a out"}, refused),
        "in-folder": ({"build": "mkdir out; ln -s ../../given/private.xml out/a"}, refused),
        "by-glob": ({"build": "mkdir out", "artifacts": "out/.?/.?/given/private.xml"}, ("failed", "")),
        "prefix": (
            {"build": "rmdir $MATRIX_PREFIX; ln -s /given $MATRIX_PREFIX", "artifacts": "$MATRIX_PREFIX/*"},
            refused,
        ),
        "host-path": ({"build": f"ln -s {outside}/private.xml out"}, ("failed", "")),
        "loop": ({"build": "ln -s out out"}, absent),
        "pipe": ({"build": "mkfifo out"}, absent),
        "results": (
            {"build": "touch out", "test": "rmdir $MATRIX_RESULTS; ln -s /given $MATRIX_RESULTS"},
            ("failed", ""),
        ),
        "inside": ({"build": "echo 1 >out.1; ln -s out.1 out"}, ("built", "")),
        "odd 名字 'a'": ({"build": "mkdir out; touch 'out/..a' 'out/a b\"中' 'out/-n' 'out/new\nline'"}, ("built", "")),
        # Certificates are copied in before each phase that has a network.
        "copy-in": (
            {"build": f"touch out; ln -s {outside} /matrix/certificates", "test": junit(), "network": ["test"]},
            ("passed", ""),
        ),
    }
    entries(
        {name: keys for name, (keys, _) in cases.items()},
        image="host" if engine == "embedded" else docker.tiny_image,
        volumes=f"{outside}:/given",
        artifacts="out",
        reproducible=False,
    )
    outcome = project.run("-j", "4", env={"SSL_CERT_FILE": project.path / "matrix.yaml"})

    assert_ends(outcome, {name: end for name, (_, end) in cases.items()})
    assert len(outcome.entries["odd 名字 'a'"]["artifacts"]) == 4
    assert files_holding([private], project.path, isolated) == []
    assert [path.stat().st_ctime_ns for path in outside.iterdir()] == [before.st_ctime_ns]
    assert not [path for path in outcome.folder.rglob("*") if path.is_symlink()]
    assert_tidy(project, docker)
