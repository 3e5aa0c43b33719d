import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.results.record import Artifact, EntryResult, Run
from orchestrator.results.runs import StoredRun, save_run
from orchestrator.workflows.ci.packs import read_pack, write_pack

SIZES = st.lists(st.integers(0, 300_000), max_size=5)


def run_of(folder, logs, binaries):
    files = {f"entries/a/{at}.log": size for at, size in enumerate(logs)}
    kept = {f"entries/a/source/{'长' * 80}{at}.so": size for at, size in enumerate(binaries)}
    for name, size in (files | kept | {"entries/a/cases.json": 2}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(random.Random(name).randbytes(size))
    artifacts = [Artifact(path=name, size_bytes=size, md5="", sha256="", file=name) for name, size in kept.items()]
    run = Run(id="1", entries=[EntryResult(name="a", folder="entries/a", artifacts=artifacts)])
    save_run(folder, run)
    return StoredRun(folder, run), [*files, *kept]


@settings(max_examples=40)
@given(logs=SIZES, binaries=SIZES, max_bytes=st.integers(30_000, 1_000_000))
def test_a_pack_keeps_its_limit_and_owns_up_to_all_that_is_not_whole(logs, binaries, max_bytes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stored, names = run_of(folder / "run", logs, binaries)
        left_out = write_pack(stored, folder / "pack", max_bytes=max_bytes)
        arrived = read_pack(folder / "pack", folder / "arrived")

        assert (folder / "pack").stat().st_size <= max_bytes
        assert arrived.path("entries/a/cases.json").exists()
        for name in names:
            whole = arrived.path(name).exists() and arrived.path(name).read_bytes() == stored.path(name).read_bytes()
            assert whole == (name not in left_out)
        (entry,) = arrived.run.entries
        assert [not each.file for each in entry.artifacts] == [each.path in left_out for each in entry.artifacts]
        assert bool(entry.notes) == bool(left_out)
        assert not left_out or 5 * sum(logs + binaries) + 50_000 > max_bytes


@pytest.mark.parametrize("damage", [lambda data: data[:-9000], lambda data: data[:5000] + b"x" + data[5001:]])
def test_a_damaged_pack_is_refused(tmp_path, damage):
    write_pack(run_of(tmp_path / "run", [50_000], [])[0], tmp_path / "pack")
    (tmp_path / "pack").write_bytes(damage((tmp_path / "pack").read_bytes()))
    with pytest.raises(UsageError, match="pack is damaged"):
        read_pack(tmp_path / "pack", tmp_path / "arrived")
