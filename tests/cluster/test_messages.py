"""What goes between hosts, and the choice of a host, without a cluster."""

import asyncio
import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.cluster.choice import Chooser
from orchestrator.cluster.mailbox import MAX_OUTPUT_BYTES, Mailbox
from orchestrator.cluster.offers import LastBuild, Offer
from orchestrator.cluster.orders import Order, Packer, SentVendor, job_of
from orchestrator.cluster.shipping import checked_result
from orchestrator.cluster.transfer import Piece, Receiver, batches
from orchestrator.devices.vendor import make_vendor
from orchestrator.engines.seam import Recipe
from orchestrator.errors import ClusterError
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.options import Options, Pins
from orchestrator.results.record import Artifact, EntryResult
from orchestrator.results.runs import to_json
from orchestrator.store.blobs import Blobs
from orchestrator.workflows.checkout import Checkout
from tests.support.projects import REPOSITORY


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@settings(max_examples=40)
@given(st.lists(st.binary(max_size=3000), max_size=5), st.integers(700, 5000))
def test_files_arrive_whole_in_batches_of_bounded_size(contents, size_bytes):
    with tempfile.TemporaryDirectory() as folder:
        files = {sha256(content): Path(folder, sha256(content)) for content in contents}
        for content in contents:
            files[sha256(content)].write_bytes(content)
        store = Blobs(Path(folder, "store"))
        receiver = Receiver(lambda _: store)
        for batch in batches(files, size_bytes=size_bytes):
            assert sum(len(piece.content) for piece in batch) <= size_bytes
            receiver.take(batch)
        assert {path.read_bytes() for path in store.files()} == set(contents)


def test_a_damaged_file_is_not_kept(tmp_path):
    receiver = Receiver(lambda _: Blobs(tmp_path / "store"))
    with pytest.raises(ClusterError, match="damaged"):
        receiver.take([Piece(sha256(b"abcd"), b"ab", False), Piece(sha256(b"abcd"), b"cX", True)])
    assert not any(path.is_file() for path in (tmp_path / "store").rglob("*"))


@pytest.mark.parametrize(
    ("changes", "files"),
    [
        ({}, {"entries/a/../b/x": "0" * 64}),
        ({}, {"/entries/a/x": "0" * 64}),
        ({}, {"entries/ab/x": "0" * 64}),
        ({}, {"entries/a/x": "../" * 21 + "x"}),
        ({"folder": "entries/b"}, {}),
        ({"artifacts": [Artifact(path="x", size_bytes=0, md5="", sha256="0" * 64, file="entries/a/x")]}, {}),
    ],
)
def test_a_result_must_keep_to_its_own_folder_and_bring_its_artifacts(changes, files):
    blank = EntryResult(name="a", folder="entries/a")
    assert checked_result(to_json(blank), {"entries/a/x": "0" * 64}, blank) == blank
    with pytest.raises(ClusterError):
        checked_result(to_json(replace(blank, **changes)), files, blank)


@pytest.fixture
def job(write_matrix, tmp_path):
    matrix = write_matrix({"gpu": {"vendor": "acme", "gpu": 1, "test": "true"}})
    return Checkout(matrix, tmp_path / "reports").resolve(matrix.entries[0], Options())


def test_every_shipped_entry_is_the_same_after_the_journey(job, tmp_path):
    matrix, packer = load_matrix(REPOSITORY / "matrix.yaml"), Packer()
    options = Options(repeat=3, read_cache=False, pins=Pins(umask="077", jobs=5))
    for entry in matrix.entries:
        image = Checkout(matrix, tmp_path).image(entry)
        sent = replace(job, entry=entry, vendor=matrix.vendors[entry.vendor], image=image, options=options)
        text, cargo = packer.pack(replace(sent, secrets={"A": "\udcff"}))
        recipes = {cargo[-1].key: replace(image, args={})} if isinstance(image, Recipe) else {}
        arrived = job_of(Order.from_json(text), sources={cargo[0].key: job.source}, recipes=recipes, folder=tmp_path)
        assert replace(arrived, matrix_file=job.matrix_file, source=sent.source) == replace(
            sent, secrets={"A": "\udcff"}
        )
    with pytest.raises(ClusterError, match="cannot read format"):
        Order.from_json(json.dumps(json.loads(text) | {"format": 2}))


def test_a_workers_own_list_script_comes_before_the_projects(job, project):
    sent = SentVendor.of(make_vendor("acme", {"list": "./tools/list-cards acme"}), project.path)
    assert sent.arrived(project.path).list == "./tools/list-cards acme"
    copy, argument = sent.arrived(project.path / "elsewhere").list.split()
    assert (Path(copy).read_bytes(), argument) == ((project.path / "tools/list-cards").read_bytes(), "acme")


def test_a_flood_of_output_takes_bounded_memory_and_loses_no_other_news():
    async def flood():
        mailbox = Mailbox()
        for _ in range(100):
            mailbox.said("loud", bytes(1 << 16))
        mailbox.doing("loud", "test")
        return await mailbox.collect()

    *output, last = asyncio.run(flood())
    assert sum(len(news.content) for news in output) < 1.1 * MAX_OUTPUT_BYTES
    assert (b"left out" in output[-1].content, last.content) == (True, "test")


def test_entries_spread_over_idle_cards_and_then_go_where_it_is_warm(job):
    offers = {"a": Offer(idle_devices=1), "b": Offer(idle_devices=2), "c": Offer(no_device="none")}
    chooser = Chooser({})
    choices = [chooser.choose(job, offers, {"a": LastBuild("", 1)}) for _ in range(4)]
    assert [choice.preferred for choice in choices] == [["a"], ["b"], ["b"], ["a"]]
    assert choices[0].fit == ["a", "b"]


@pytest.mark.parametrize(
    ("avoided", "home", "fit", "reserve"),
    [
        (("a",), None, ["b"], ["a"]),
        (("a", "b"), None, ["a", "b"], []),
        ((), "b", ["b"], ["a"]),
        ((), "gone", ["a", "b"], []),
    ],
)
def test_an_entry_keeps_to_its_host_or_from_one_unless_no_other_can_serve(job, avoided, home, fit, reserve):
    offers = {"a": Offer(), "b": Offer(), "c": Offer(no_device="none")}
    choice = Chooser({("gpu", avoided): home}).choose(replace(job, avoid_hosts=avoided), offers, {})
    assert (choice.fit, choice.reserve) == (fit, reserve)
