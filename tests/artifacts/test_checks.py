import hashlib
import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from orchestrator.artifacts.check_rules import Check
from orchestrator.artifacts.checks import run_checks
from tests.artifacts.pairs import CUDA_LIBRARY, CUDA_PARTS, GCC, GCC_OBJECT, HIP, HIP_PARTS, OTHER_CHANGES, wheel

PLAIN = f"{GCC} host.cpp"
WITH_LIBM = f"{GCC} host.cpp -Wl,-rpath,/opt/lib,--no-as-needed -lm"
WITH_EXTRA = f"{GCC} -DEXTRA host.cpp"


def check(rules, file, path="$MATRIX_PREFIX/lib/libx.so"):
    return run_checks([Check.model_validate(rules)], {path: file})


def passes(rules, file, **options):
    (row,) = check(rules, file, **options)
    return row.passed


@pytest.mark.parametrize(
    ("rules", "good", "faulty", "found"),
    [
        ({"needs": "libm.so.6"}, WITH_LIBM, PLAIN, "needs libc.so.6"),
        ({"forbids": "libm.so"}, PLAIN, WITH_LIBM, "needs libm.so.6"),
        ({"forbids": "libm"}, PLAIN, WITH_LIBM, "needs libm.so.6"),
        ({"exports": "lib::extra"}, WITH_EXTRA, PLAIN, "none of"),
        ({"exports": "_ZN3lib5scaleEi"}, PLAIN, f"{PLAIN} -fvisibility=hidden", "none of"),
        ({"hides": "re:extra"}, PLAIN, WITH_EXTRA, "exports lib::extra()"),
        ({"no_undefined": "lib::*"}, PLAIN, f"{PLAIN} -DMISSING", "undefined: lib::missing()"),
        ({"symbols": {"lib::twice": "2"}}, PLAIN, f"{PLAIN} -fvisibility=hidden -s", "0 of"),
        ({"kernels": {"fill<*>": ">= 2"}}, CUDA_LIBRARY, HIP, "0 in gfx1030, 0 in gfx90a"),
        ({"kernels": {"*": "< 9"}}, CUDA_LIBRARY, PLAIN, "holds no device code"),
        ({"archs": "sm_80"}, CUDA_LIBRARY, HIP, "has gfx1030, gfx90a"),
        ({"archs": "*"}, HIP, PLAIN, "holds no device code"),
        ({"max_size": "20k"}, f"{GCC_OBJECT} host.cpp", CUDA_LIBRARY, " bytes"),
        ({"forbids": "libm"}, PLAIN, f"{GCC_OBJECT} host.cpp", "is not linked yet"),
    ],
)
def test_each_rule_fails_on_a_planted_fault(build, rules, good, faulty, found):
    assert passes(rules, build(good))
    (row,) = check(rules, build(faulty))
    assert not row.passed
    assert found in row.found


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_hash_must_be_the_expected_one(build, algorithm):
    rules = {algorithm: hashlib.new(algorithm, build(PLAIN).read_bytes()).hexdigest().upper()}
    assert passes(rules, build(PLAIN))
    assert not passes(rules, build(WITH_EXTRA))


def test_rules_see_inside_a_wheel_as_a_whole_or_by_member(build, tmp_path):
    file = tmp_path / "x.whl"
    file.write_bytes(wheel({"x/gpu.so": build(CUDA_LIBRARY).read_bytes(), "x/cpu.so": build(WITH_LIBM).read_bytes()}))
    rules = {
        "name": "wheel",
        "artifact": "dist/*.whl",
        "forbids": "libm",
        "archs": "sm_80",
        "members": ["RECORD", "*.pyi"],
    }
    assert [(row.name, row.passed) for row in check(rules, file, "dist/x.whl")] == [
        ("wheel: forbids libm", False),
        ("wheel: archs sm_80", True),
        ("wheel: members RECORD", True),
        ("wheel: members *.pyi", False),
    ]
    rows = check({"member": "*.so", "archs": "sm_80"}, file, "x.whl")
    assert [(row.artifact, row.passed) for row in rows] == [("x.whl/x/gpu.so", True), ("x.whl/x/cpu.so", False)]
    assert not passes({"member": "*.a", "max_size": "1g"}, file)


def test_a_link_in_an_archive_is_a_member_but_is_not_checked(build):
    file = build(f"{PLAIN}; mv out libx.so.1; ln -sf libx.so.1 libx.so; tar czf out libx.so libx.so.1")
    assert passes({"members": "libx.so"}, file)
    assert passes({"member": "libx.so*", "needs": "libc"}, file)


def test_what_one_object_of_a_static_library_supplies_is_not_undefined(build):
    caller = f"{GCC_OBJECT} -DMISSING host.cpp; mv out a.o"
    callee = f"echo 'namespace lib {{ int missing() {{ return 1; }} }}' > m.cpp; {GCC_OBJECT} m.cpp; mv out b.o"
    assert passes({"no_undefined": "lib::*"}, build(f"{caller}; {callee}; ar rcs out a.o b.o"))
    assert not passes({"no_undefined": "lib::*"}, build(f"{caller}; ar rcs out a.o"))


@pytest.mark.parametrize("rules", [{"forbids": "libm"}, {"hides": "*"}, {"no_undefined": "*"}, {"symbols": {"x": "0"}}])
def test_a_rule_cannot_pass_on_what_cannot_be_read(build, tmp_path, rules):
    file = tmp_path / "libx.so"
    assert not passes(rules, file)
    library = build(PLAIN).read_bytes()
    for content in (b"", b"text", library[:5000], wheel({"a.py": b""}), wheel({"a.so": library, "b.so": library[:99]})):
        file.write_bytes(content)
        assert not passes(rules, file)


def test_a_check_that_matches_no_artifact_fails(build):
    (row,) = check({"artifact": "*.whl", "forbids": "libm"}, build(PLAIN))
    assert (row.passed, row.found) == (False, "no artifact matches; there are: $MATRIX_PREFIX/lib/libx.so")


@pytest.mark.parametrize("pattern", ["libx.so", "lib/*.so", "$MATRIX_PREFIX/lib/*.so", "re:libx"])
def test_an_artifact_is_matched_by_any_end_of_its_path(build, pattern):
    assert passes({"artifact": pattern, "needs": "libc"}, build(PLAIN))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"artifact": "*.so"}, "has no rule"),
        ({"needs": []}, "has no rule"),
        ({"exports": "re:("}, "not a regular expression"),
        ({"forbids": ""}, "pattern is empty"),
        ({"kernels": {"*": "many"}}, "not a count"),
        ({"md5": "abc"}, "32 hexadecimal digits"),
    ],
)
def test_a_check_that_cannot_work_is_refused(rules, message):
    with pytest.raises(ValidationError, match=message):
        Check.model_validate(rules)


def test_the_documented_checks_are_valid_and_cover_every_key():
    page = (Path(__file__).parents[2] / "docs/checks.md").read_text()
    examples = [yaml.load(block, yaml.BaseLoader)["checks"] for block in re.findall(r"```yaml\n(.*?)```", page, re.S)]
    assert [Check.model_validate(rules) for example in examples for rules in example]
    assert [key for key in Check.model_fields if f"`{key}`" not in page] == []


@pytest.mark.parametrize("compiler", [CUDA_PARTS, HIP_PARTS], ids=["cuda", "hip"])
def test_limits_on_registers_and_stack_name_the_kernel_that_is_past_them(build, compiler):
    lean, heavy = build(f"{compiler} parts.cu"), build(f"{compiler} {OTHER_CHANGES}")
    assert passes({"max_stack": {"stacks": "0"}}, lean)
    (row,) = check({"max_stack": {"sta*": "256"}}, heavy)
    assert (row.passed, bool(re.match(r"4\d\d in stacks\(float\*\) on ", row.found))) == (False, True)
    most = int(re.match(r"at most (\d+)", check({"max_registers": {"*": "255"}}, heavy)[0].found)[1])
    assert [passes({"max_registers": {"*": limit}}, heavy) for limit in (most - 1, most)] == [False, True]
    assert "no kernel matches" in check({"max_registers": {"misspelt": 255}}, lean)[0].found


@pytest.mark.parametrize(
    "command", [f"{CUDA_PARTS} parts.cu -DRECURSE", "nvcc -ptx -o out parts.cu", f"{HIP} -fgpu-rdc"]
)
def test_a_stack_that_is_not_known_fails_any_limit(build, command):
    (row,) = check({"max_stack": {"*": "1GiB"}}, build(command))
    assert (row.passed, row.found.startswith("unknown")) == (False, True)
