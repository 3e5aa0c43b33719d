"""After any edits, a run with the caches gives what a run without them does."""

import random

import pytest

FILES = ["a", "b", "c", "d/e", "d/f", "g/h"]
READERS = [
    "cat {}",
    "cp {} /tmp/copy && cat /tmp/copy",
    "mv {} /tmp/moved && cat /tmp/moved",
    "mkdir -p new && ln -f {} new/hard && cat new/hard && rm new/hard",
    "ln -sf /src/{} /tmp/soft && cat /tmp/soft",
    "tar -cf - {} | tar -xOf -",
    "[ -s {} ] && echo full",
    "[ -x {} ] && echo executable",
    "[ -L {0} ] && readlink {0}",
    "[ -e {} ] && echo there",
    "echo more >>{}",
    "sed -i s/1/2/ {}",
    "chmod +x {}",
    "rm {}",
    "echo * d/*",
    "mv d swapped && mv g d && mv swapped g",
    "echo $A",
]
SHOW_ALL = 'for f in * d/* g/*; do [ -x "$f" ] && echo x; echo "$f"; [ ! -f "$f" ] || cat "$f"; done'


def script(dice, phase):
    lines = (dice.choice(READERS).format(dice.choice(FILES)) for _ in range(2))
    return "\n".join(f"{{ {line}; }} >>/tmp/{phase} 2>/dev/null || :" for line in lines)


def edit(dice, project, entry):
    path = project.path / dice.choice(FILES)
    kind = dice.choice([*["content"] * 8, "empty", "mode", "link", "remove", "env", "script", "inputs"])
    if kind in ("content", "empty"):
        project.write({path: f"1 {dice.random()}\n" * (kind == "content")})
    elif kind == "mode" and path.is_file():
        path.chmod(path.stat().st_mode ^ 0o111)
    elif kind in ("link", "remove"):
        path.unlink(missing_ok=True)
        if kind == "link":
            path.symlink_to("../" * (path.parent != project.path) + "z")
    elif kind == "env":
        entry["env"] = {"A": str(dice.random())}
    elif kind == "script":
        phase = dice.choice(["setup", "build"])
        entry[phase] = script(dice, phase)
    elif kind == "inputs":
        entry["inputs"] = {dice.choice(["setup", "build"]): [dice.choice(["d", "!d", "!a", "?"])]}


@pytest.mark.parametrize(("engine", "seed"), [*(("embedded", n) for n in range(3)), ("docker", 3), ("podman", 4)])
def test_cached_equals_uncached_after_random_edits(run, project, request, engine, seed):
    image = "host" if engine == "embedded" else request.getfixturevalue(engine).tiny_image
    dice = random.Random(seed)
    project.write({name: f"1 {name}\n" for name in [*FILES, "z"]})
    entry = {phase: script(dice, phase) for phase in ("setup", "build")}
    entry |= {"install": "cat /tmp/setup /tmp/build >out", "artifacts": "out", "test": SHOW_ALL, "junit": False}
    entry |= {"reuse": True, "shell": "sh", "reproducible": False, "ccache": False}

    def outcome(**options):
        stored = run({"e": entry}, image=image, **options)
        result = stored.entry("e")
        assert result.status == "passed", result.reason
        files = [(stored.folder / "entries/e" / name).read_text() for name in ("source/out", "test.log")]
        return files, sum(step.reused for step in result.steps)

    outcome()
    reused_steps = 0
    for _ in range(6 if engine == "embedded" else 4):
        edit(dice, project, entry)
        cached, reused = outcome()
        assert cached == outcome(read_cache=False, write_cache=False)[0], entry
        reused_steps += reused
    assert reused_steps
