"""Where a binary still loads: the versions that it needs, and an executable stack."""

import re
import subprocess

import pytest
from pydantic import ValidationError

from orchestrator.artifacts.check_rules import Check
from orchestrator.artifacts.inspection import inspect_file
from orchestrator.report.comparison_text import shipping_notes
from tests.artifacts.pairs import CUDA_LIBRARY, GCC, GCC_OBJECT, compare, only, outcome, wheel
from tests.artifacts.test_checks import check, passes

PLAIN = f"{GCC} host.cpp"
EXECUTABLE_STACK = f"{PLAIN} -Wl,-z,execstack"
EXP = """echo 'double exp(double); double f(double x) {{ return exp(x); }} {}' | gcc -shared -fPIC -o out -xc - -lm"""
NEW_EXP, OLD_EXP = EXP.format(""), EXP.format('asm(".symver exp,exp@GLIBC_2.2.5");')


def test_another_version_of_a_symbol_is_named_and_raises_the_floor(build):
    result = compare(build(OLD_EXP), build(NEW_EXP))
    assert outcome(result) == ("different", {"needs-versions", "symbol-versions"})
    assert only(result, "symbol-versions").detail == "exp@GLIBC_2.2.5 -> GLIBC_2.29"
    assert shipping_notes({"": [result]}) == ["floor raised: GLIBC 2.2.5 -> 2.29 (in out)"]
    assert shipping_notes({"": [compare(build(NEW_EXP), build(OLD_EXP))]}) == []


def test_a_stack_that_becomes_executable_is_named(build):
    result = compare(build(PLAIN), build(EXECUTABLE_STACK))
    assert outcome(result) == ("different", {"executable-stack"})
    assert "the stack is now executable" in shipping_notes({"": [result]})[0]
    assert [inspect_file(build(each)).binaries[0].executable_stack for each in (PLAIN, EXECUTABLE_STACK)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("command", [PLAIN, CUDA_LIBRARY])
def test_the_versions_needed_agree_with_readelf(build, command):
    listing = subprocess.check_output(["readelf", "--version-info", build(command)], text=True)
    named = sorted(re.findall(r"Name: (\w+)_([0-9.]+) ", listing), key=lambda each: list(map(int, each[1].split("."))))
    versions = dict(inspect_file(build(command)).binaries[0].needs_versions)
    assert bool(versions.pop("PTX", None)) == (command == CUDA_LIBRARY)
    assert versions == dict(named) != {}


def test_max_versions_compares_numbers_and_names_the_member(build, tmp_path):
    limits = ("2.3", "2.28", "2.29", "2.29.0", "2.100")
    answers = [passes({"max_versions": {"glibc": limit}}, build(NEW_EXP)) for limit in limits]
    assert answers == [False, False, True, True, True]
    (tmp_path / "x.whl").write_bytes(wheel({"a.so": build(OLD_EXP).read_bytes(), "b.so": build(NEW_EXP).read_bytes()}))
    assert check({"max_versions": {"GLIBC": "2.17"}}, tmp_path / "x.whl")[0].found == "needs GLIBC 2.29 in b.so"
    assert [passes({"max_versions": {"PTX": limit}}, build(CUDA_LIBRARY)) for limit in ("7.0", "99")] == [False, True]


def test_max_versions_fails_where_there_is_nothing_to_ask(build):
    assert not passes({"max_versions": {"GLIBC": "9"}}, build(f"{GCC_OBJECT} host.cpp"))
    assert not passes({"max_versions": {"PTX": "9"}}, build(PLAIN))


def test_an_executable_stack_fails_a_limit_on_glibc_unless_it_is_allowed(build):
    limit = {"max_versions": {"GLIBC": "9"}}
    assert not passes(limit, build(EXECUTABLE_STACK))
    assert passes(limit | {"executable_stack": True}, build(EXECUTABLE_STACK))
    assert [passes({"executable_stack": False}, build(each)) for each in (PLAIN, EXECUTABLE_STACK)] == [True, False]


@pytest.mark.parametrize(
    "rules",
    [
        {"max_versions": {"GLBIC": "2.28"}},
        {"max_versions": {"GLIBC": "new"}},
        {"executable_stack": True},
        {"max_registers": {"*": -1}},
    ],
)
def test_a_rule_that_could_not_fail_or_pass_is_refused(rules):
    with pytest.raises(ValidationError):
        Check.model_validate(rules)


def test_a_library_that_a_wheel_newly_holds_raises_its_floor_and_every_changed_file_is_listed(build):
    old = {"a.so": build(OLD_EXP).read_bytes(), "a.py": b"1", "same.py": b""}
    new = old | {"a.py": b"2", "b.so": build(f"{NEW_EXP} -Wl,-z,execstack").read_bytes()}
    result = compare(wheel(old), wheel(new))
    floor, stack = shipping_notes({"": [result]})
    assert floor == "floor raised: GLIBC 2.2.5 -> 2.29 (in out)"
    assert stack.endswith("(in b.so)")
    assert sorted(result.changed_members) == ["a.py", "b.so", "lib-1.dist-info/RECORD"]
