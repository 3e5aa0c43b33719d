"""What goes between hosts, and the choice of a host, without a cluster."""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.cluster.cargo import Inbound, Outbound
from orchestrator.cluster.choice import Choice
from orchestrator.cluster.fitness import Assessment, Fit, Need, SentVendor, build_mark
from orchestrator.cluster.link import Peer
from orchestrator.cluster.messages import ListCargo
from orchestrator.cluster.serving import MAX_OUTPUT_BYTES, Backlog
from orchestrator.cluster.transfer import Chunk, below, read_batch, receive
from orchestrator.devices.vendor import make_vendor
from orchestrator.errors import ClusterError
from orchestrator.matrix.load import load_matrix
from orchestrator.plan.keys import described
from orchestrator.plan.options import Options, Pins
from orchestrator.plan.planning import plan_entry
from orchestrator.store.blobs import Blobs
from orchestrator.workflows.checkout import Checkout
from tests.support.projects import REPOSITORY


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@settings(max_examples=40)
@given(st.lists(st.binary(max_size=30), max_size=5), st.integers(1, 50))
def test_files_arrive_whole_in_batches_of_bounded_size(contents, size_bytes):
    def read(wanted, offset):
        batch = read_batch((Path(folder, name) for name in wanted), offset, size_bytes=size_bytes)
        assert sum(len(chunk.content) for chunk in batch) <= size_bytes
        return batch

    with tempfile.TemporaryDirectory() as folder:
        for content in contents:
            Path(folder, sha256(content)).write_bytes(content)
        receive(list(map(sha256, contents)), read, store := Blobs(Path(folder, "store")))
        assert {path.read_bytes() for path in store.files()} == set(contents)


def test_a_damaged_file_is_not_kept(tmp_path):
    with pytest.raises(ClusterError, match="damaged"):
        receive([sha256(b"abcd")], lambda *_: [Chunk(b"ab", False), Chunk(b"cX", True)], Blobs(tmp_path / "store"))
    assert not any(path.is_file() for path in (tmp_path / "store").rglob("*"))


@pytest.mark.parametrize("name", ["../b/x", "/x", "a/../../x", "", "a\0"])
def test_a_file_must_keep_to_its_own_folder(tmp_path, name):
    with pytest.raises(ClusterError, match="outside its folder"):
        below(tmp_path, name)


@pytest.fixture
def resolved(write_matrix, tmp_path):
    matrix = write_matrix({"gpu": {"vendor": "acme", "gpu": 1, "build": "true", "load": "true", "test": "true"}})
    return Checkout(matrix, tmp_path / "reports").resolve(matrix.entries[0], Options())


def test_every_shipped_step_and_its_key_are_the_same_after_the_journey(resolved, tmp_path):
    matrix, outbound = load_matrix(REPOSITORY / "matrix.yaml"), Outbound()

    def ask(message):
        if isinstance(message, ListCargo):
            return outbound.listing(message.key)
        return read_batch(outbound.paths(message.key, message.wanted), message.offset)

    inbound, options = Inbound(ask, tmp_path), Options(repeat=3, read_cache=False, pins=Pins(umask="077", jobs=5))
    for entry in matrix.entries:
        image, vendor = Checkout(matrix, tmp_path).image(entry), matrix.vendors[entry.vendor]
        sent = replace(resolved, entry=entry, vendor=vendor, image=image, options=options, secrets={"A": "\udcff"})
        for step in plan_entry(sent).steps:
            arrived = inbound.step(outbound.encode(step), is_first=False)
            assert replace(arrived, sources=step.sources) == step
            assert (described(arrived.description), arrived.sources.files) == (
                described(step.description),
                step.sources.files,
            )

    inbound.provide(arrived, None)
    source = Inbound(ask, tmp_path).step(outbound.encode(step), is_first=False).sources.main  # in a later run
    (copy := source.contents.blobs.path(name := source.files["test-name"])).chmod(0o644)
    copy.write_text("damaged")
    assert source.content(name).read_bytes() == resolved.source.content(name).read_bytes()


def test_a_workers_own_list_script_comes_before_the_projects(resolved, project):
    sent = SentVendor.of(make_vendor("acme", {"list": "./tools/list-cards acme"}), project.path)
    assert sent.arrived(project.path).list == "./tools/list-cards acme"
    copy, argument = sent.arrived(project.path / "elsewhere").list.split()
    assert (Path(copy).read_bytes(), argument) == ((project.path / "tools/list-cards").read_bytes(), "acme")


def test_a_flood_of_output_takes_bounded_memory_and_loses_no_other_news():
    backlog = Backlog()
    for _ in range(100):
        backlog.said("loud", bytes(1 << 16))
    backlog.doing("loud", "test")
    *output, last = (content for _, content in backlog.take())
    assert sum(map(len, output)) < 1.1 * MAX_OUTPUT_BYTES
    assert (b"left out" in output[-1], last) == (True, "test")


@pytest.fixture
def ranked(resolved):
    """For each step, the hosts that may take it, the best first. `gpu` has the cards, and `a` and `b` have none."""
    plan = plan_entry(resolved)

    def host(*, cards=False, machine="x86_64", warm=False, **fit):
        needs = set(map(Need.of, plan.steps))
        fits = {need: Fit(no_device="none" if need.devices and not cards else None, **fit) for need in needs}
        built = frozenset([build_mark("gpu", "host")] * warm)
        return Assessment(fits=fits, machine=machine, has_cards=cards, built=built)

    def ranked(changes, **rules):
        facts = {"a": {}, "b": {}, "gpu": {}} | changes
        hosts = {Peer(name, name, name): host(cards=name == "gpu", **each) for name, each in facts.items()}
        choice = Choice(plan=plan, hosts=hosts, **rules)
        wishes = [choice.wish(step, choice.builders[0])["workers"] for step in plan.steps]
        return [" ".join(sorted(wish, key=wish.get)) for wish in wishes]

    return ranked


@pytest.mark.parametrize(
    ("changes", "rules", "builders"),
    [
        ({}, {}, "a b"),
        ({"b": {"warm": True}, "gpu": {"warm": True}}, {}, "b a"),
        ({"gpu": {"warm": True}}, {"spare_cards": False}, "a b gpu"),
        ({}, {"avoided": ["a"]}, "b"),
        ({}, {"avoided": ["a", "b"]}, "gpu"),
        ({}, {"home": "b"}, "b"),
        ({}, {"home": "gone"}, "a b"),
        ({"a": {"obstacle": "no engine"}}, {}, "b"),
        ({"b": {"machine": "aarch64"}, "gpu": {"machine": "aarch64"}}, {}, "b"),
        ({"gpu": {"machine": "aarch64"}}, {}, "gpu"),
        ({"a": {"compilers": (True, False)}, "b": {"compilers": (False, True)}}, {}, "gpu"),
    ],
)
def test_a_build_keeps_off_the_cards_unless_no_other_host_will_do(ranked, changes, rules, builders):
    build, _, test = ranked(changes, **rules)
    assert (build, test) == (builders, "gpu")


def test_load_goes_where_the_driver_is(ranked):
    assert ranked({"gpu": {"has_driver": True}}) == ["a b", "gpu", "gpu"]
