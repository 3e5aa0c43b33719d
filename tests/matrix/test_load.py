import itertools
import json
import textwrap

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import MatrixError
from orchestrator.matrix import select
from orchestrator.matrix.entry import Entry
from orchestrator.matrix.load import load_matrix
from orchestrator.matrix.schema import json_schema
from orchestrator.values import parse_duration, parse_size
from tests.support.projects import REPOSITORY

MATRIX = """\
default: [cpu]
x-base: &base
  image: debian:12
  tags: [fast]
defaults:
  build: |
    make BACKEND=${{ backend }}
    echo '$${{ kept }}'
  env: {A: default, B: default}
  test: ctest
entries:
  - <<: *base
    name: cpu-${{ cc }}-${{python}}
    image: host
    axes: {cc: [gcc, clang], python: [3.9, 3.10], backend: OFF}
    exclude:
      - {cc: clang, python: 3.9}
    env:
      B: ${{ cc }} 中文
      VERSION: 12.10
      OCTAL: 010
      EMPTY:
  - <<: *base
    vendor: hygon
    arch: [gfx928, gfx936]
    axes: {backend: HYGON}
    gpu: {count: 2, wait: 1h30m}
    test: null
    memory: 2GiB
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    file = tmp_path_factory.mktemp("matrix") / "matrix.yaml"

    def load(content):
        file.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        return load_matrix(file)

    return load


def mistakes(load, content):
    with pytest.raises(MatrixError) as raised:
        load(content)
    return [message.partition("matrix.yaml:")[2] for message in raised.value.mistakes]


def names(entries):
    return [entry.name for entry in entries]


def test_a_matrix_expands_with_scalars_as_typed(load):
    entries = load(MATRIX).entries
    assert names(entries) == [
        "cpu-gcc-3.9",
        "cpu-gcc-3.10",
        "cpu-clang-3.10",
        "hygon-gfx928-HYGON",
        "hygon-gfx936-HYGON",
    ]
    cpu, hygon = entries[2], entries[4]
    assert cpu.env == {"A": "default", "B": "clang 中文", "VERSION": "12.10", "OCTAL": "010", "EMPTY": ""}
    assert (cpu.image, cpu.tags, cpu.build) == ("host", ("fast",), "make BACKEND=OFF\necho '${{ kept }}'\n")
    assert (hygon.image, hygon.test, hygon.memory) == ("debian:12", {}, 2 << 30)
    assert (hygon.gpu.count, hygon.gpu.wait) == (2, 5400)


@pytest.mark.parametrize(
    "saved",
    [
        MATRIX.encode("utf-8-sig"),
        MATRIX.encode("utf-16"),
        MATRIX.replace("\n", "\r\n").encode(),
        f"---\n{MATRIX}...\n".encode(),
        MATRIX.replace("vendor: hygon", "vendor: Hygon").replace("image: host", "image: HOST").encode(),
        MATRIX.replace("gfx936", "GFX936").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "markers", "capital vendor", "capital arch"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).entries == load(MATRIX).entries


def test_every_mistake_is_reported_at_once_with_its_line(load):
    found = mistakes(
        load,
        """\
        defualts: {}
        default: [nvdia]
        entries:
          - name: a
            image: host
            biuld: make
            test: x
            test: y
          - name: a
            image: host
            vendor: nvidia
            arch: gfx936
            build: make ${{ ach }}
            gpu: {cuont: 1, wait: soon}
          - image: {dockerfile: nowhere}
            axes: {cc: [gcc]}
            exclude: [{cc: icc}]
            build: make
        """,
    )
    expected = [
        "1: unknown key 'defualts'; did you mean 'defaults'?",
        "2: the selector 'nvdia' matches no entry; did you mean 'nvidia'?",
        "6: unknown key 'biuld'; did you mean 'build'?",
        "8: duplicate key 'test', first on line 7",
        "9: duplicate name 'a', first on line 4",
        "12: 'gfx936' is not an arch of nvidia",
        "13: unknown ${{ ach }}; did you mean 'arch'?",
        "14: `gpu.wait`: 'soon' is not a duration",
        "14: unknown key 'gpu.cuont'; did you mean 'count'?",
        "15: there is no file 'nowhere'",
        "17: this `exclude` item matches no combination",
    ]
    assert [message[: len(start)] for message, start in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("build: [! grep x f]", "leading '!'"),
        ("build: [echo a: b]", "quote a line"),
        ("build: x, tags: [${{ a }}]", "in quotes"),
        ("build: x, gpu: 1", "needs a vendor with devices"),
        ("build: x, artifacts: ../x", "without '..'"),
        ("build: x, artifacts: /usr/lib/x", "relative to the source"),
        ("build: x, known_failure: {reason: r}", "needs `log` or `tests`"),
        ("build: x, axes: {a: [1, 2]}, name: n", "several combinations"),
        ("build: x, env: {A-B: 1}", "not a variable name"),
        ("build: x, env: {MATRIX_JOBS: 1}", "sets MATRIX_JOBS itself"),
        ("build: x, vendor: nivdia", "did you mean 'nvidia'"),
        ("build: x, compilers: [gcc >= new]", "not a version range"),
        ("build: x, user: me", "needs an image"),
        ("build: x, timeout: 0", "greater than 0"),
        ("build: x, memory: 4", "unit"),
        ("tags: [a]", "does nothing"),
    ],
)
def test_a_mistake_names_its_cause(load, entry, words):
    (message,) = mistakes(load, f"entries:\n  - {{image: host, {entry}}}\n")
    assert message.startswith("2: ") and words in message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("  test: ctest", "  test:\u00a0ctest", "no-break space"),
        ("  test: ctest", "  test\uff1actest", "full-width colon"),
        ("  test: ctest", "\ttest: ctest", "not tabs"),
        ("default:", "```yaml\ndefault:", "Markdown"),
    ],
)
def test_what_came_from_a_web_page_or_an_input_method_is_named(load, old, new, words):
    assert words in mistakes(load, MATRIX.replace(old, new))[0]


def laughs():
    lines = ["x-0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    return "\n".join(lines + [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)])


@pytest.mark.parametrize(
    "content",
    [
        "#" * (3 << 20),
        "entries: " + "[" * 100_000,
        laughs(),
        "\n".join(["x-0: &a0 [x]", *(f"x-{n}: &a{n} [*a{n - 1}]" for n in range(1, 2000))]),
        "entries: [{image: host, build: x, axes: {" + ", ".join(f"a{n}: [0, 1]" for n in range(64)) + "}}]",
        f"entries: [{{image: host, axes: {{a: {'x' * 500_000}}}, build: '{'${{a}}' * 100_000}'}}]",
    ],
    ids=["size", "nesting", "aliases", "nested aliases", "combinations", "text"],
)
def test_a_matrix_past_a_limit_is_refused(load, content):
    assert "limit" in mistakes(load, content)[-1]


def test_selectors(load):
    matrix = load(MATRIX)
    assert names(matrix.select()) == ["cpu-gcc-3.9", "cpu-gcc-3.10", "cpu-clang-3.10"]
    assert names(matrix.select(["gfx936", "*clang*"])) == ["cpu-clang-3.10", "hygon-gfx936-HYGON"]
    assert len(matrix.select(["Hygon"])) == 2
    assert matrix.select(["all"]) == matrix.select(["fast"]) == list(matrix.entries)
    with pytest.raises(MatrixError, match=r"'higon' matches no entry; did you mean 'hygon'"):
        matrix.select(["cpu", "higon"])


@given(st.lists(st.sampled_from(["cpu", "all", "ALL", "a", "a*", "[a]", "=a", "-a", "fast", "中 文"]), unique=True))
def test_each_entry_has_a_selector_of_its_own(entry_names):
    entries = [Entry(name=name, image="host", tags="fast") for name in entry_names]
    for name, selector in select.own_selectors(entries).items():
        assert names(select.matching(entries, selector)) == [name] and not selector.startswith("-")


@pytest.mark.parametrize(
    ("file", "matches"),
    [("src/hip/deep/a.h", True), ("src/k.cu", True), ("nv_a", True), ("src/sub/k.cu", False), ("src/hip.txt", False)],
)
def test_globs_for_paths(file, matches):
    assert bool(select.path_pattern(["src/hip/", "src/*.cu", "**/nv_*"]).fullmatch(file)) is matches


VALUES = st.lists(st.sampled_from(["1", "1.0", "1.10", "on", "no", "010", "1:30"]), min_size=1, max_size=3, unique=True)


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_axes_give_every_combination_once(load, axes):
    written = "".join(f"      a{n}:\n" + "".join(f"        - {v}\n" for v in values) for n, values in enumerate(axes))
    entries = load(f"entries:\n  - image: host\n    build: x\n    axes:\n{written}").entries
    assert [tuple(entry.axes.values()) for entry in entries] == list(itertools.product(*axes))


ANYTHING = st.recursive(
    st.sampled_from(["", "host", "1", "-1", "nan", "9" * 400, "x", "${{ a }}", "${{", "~x", "a" * 300, "(", None]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["a", "count", "run", "dockerfile", "path", "name", "list"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@settings(max_examples=200)
@given(
    st.dictionaries(st.sampled_from([*Entry.model_fields, "exclude"]), ANYTHING, max_size=2),
    st.dictionaries(st.sampled_from(["source", "default", "defaults", "vendors", "git"]), ANYTHING, max_size=1),
)
def test_any_shape_loads_or_gets_a_message(load, entry, top):
    try:
        matrix = load(yaml.safe_dump({"entries": [{"image": "host", "build": "x", **entry}], **top}))
    except MatrixError as error:
        assert error.mistakes
    else:
        assert all(Entry.model_validate_json(each.model_dump_json()) == each for each in matrix.entries)


def test_the_schema_takes_our_matrices_and_refuses_an_unknown_key():
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(json_schema())))
    for text in (MATRIX.replace("      EMPTY:\n", ""), (REPOSITORY / "matrix.yaml").read_text()):
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid({"entries": [{"biuld": "x"}]})


def test_durations_and_sizes():
    assert [parse_duration(text) for text in ("90", "1.5s", "10M", "1h 30m", "500ms")] == [90, 1.5, 600, 5400, 0.5]
    assert [parse_size(text) for text in ("4096", "512m", "2GiB", "1.5 GB")] == [4096, 512 << 20, 2 << 30, 3 << 29]


def test_the_commands_exit_2_with_no_traceback(project):
    project.matrix("entries:\n  - image: host\n    biuld: x\n")
    for command in ("plan", "run", "doctor"):
        done = project.samebuild(command, "--json")
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr == "error: matrix.yaml:3: unknown key 'biuld'; did you mean 'build'?\n"
    assert not (project.path / "reports").exists()
