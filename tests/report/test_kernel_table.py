from hypothesis import given
from hypothesis import strategies as st

from orchestrator.artifacts.verdicts import (
    ArtifactComparison,
    Aspect,
    Cause,
    Change,
    Comparison,
    KernelChange,
    Resources,
    Verdict,
)
from orchestrator.report.comparison_text import format_comparison
from orchestrator.report.kernel_table import Concern, kernel_rows, kernel_tally, table_markdown, table_text


def change(name, old=(32, 0), new=(32, 0), *, arch="sm_80", member="", what=Aspect.INSTRUCTIONS):
    before, after = (side and Resources(size_bytes=8, registers=side[0], stack_bytes=side[1]) for side in (old, new))
    return KernelChange(name=name, arch=arch, member=member, what=[what], old=before, new=after)


def artifact(path, kernels, causes=()):
    return ArtifactComparison(path=path, verdict=Verdict.DIFFERENT, kernels=kernels, causes=list(causes))


def text(*artifacts):
    return format_comparison(Comparison(verdict=Verdict.DIFFERENT, artifacts=list(artifacts)))


def test_a_template_has_one_row_for_its_instantiations_archs_copies_and_entries():
    def built(arch):
        def kernels(member):
            return [
                change("void ns::gemm<float>(float*)", (78, 0), (32, 264), arch=arch, member=member),
                change("void ns::gemm<int>(int*)", (40, 0), (48, 0), arch=arch, member=member),
            ]

        return [artifact("libx.so", kernels("")), artifact("x.whl", kernels("x/libx.so"))]

    (row,) = rows = kernel_rows({"a": built("sm_100"), "b": built("sm_90")})
    assert row.cells == ["ns::gemm", "2", "began to spill", "40 -> 48", "0 -> 264", "-", "-", "sm_90 sm_100"]
    assert (row.entries, row.files) == (["a", "b"], ["libx.so", "x.whl/x/libx.so"])
    assert [detail.cells[3] for detail in row.details] == ["78 -> 32", "40 -> 48"]
    assert kernel_tally(rows) == "2 kernels changed (1 began to spill, 1 with more registers)"


def test_what_matters_for_shipping_comes_first():
    kernels = [
        change("added()", None, what=Aspect.ADDED),
        change("edited()"),
        change("fatter()", new=(40, 0)),
        change("spills()", new=(16, 8)),
        change("gone()", new=None, what=Aspect.REMOVED),
        change("old()", new=None, arch="sm_70", what=Aspect.ARCH_REMOVED),
    ]
    causes = [
        Cause(cause="needs-versions", where="", detail="", old=["GLIBC_2.9"], new=["GLIBC_2.29"]),
        Cause(cause="exported-symbols", where=".dynsym", detail="", old=["launch(int)"]),
    ]
    lines = text(artifact("libx.so", kernels, causes)).splitlines()
    assert lines[:4] == [
        "1 export lost: launch (in libx.so)",
        "1 arch lost: sm_70 (in libx.so)",
        "floor raised: GLIBC 2.9 -> 2.29 (in libx.so)",
        "3 kernels changed (1 began to spill, 1 with more registers), 1 removed, 1 added",
    ]
    assert [line.split()[0] for line in lines[5:10]] == ["gone()", "spills()", "fatter()", "edited()", "added()"]


def test_a_wheel_of_many_changed_files_fits_a_screen_and_counts_them_all():
    libraries = [f"x/lib{number}.so" for number in range(30)]
    kernels = [change(f"void k{k}<{n}>()", member=member) for k in range(40) for n in range(3) for member in libraries]
    causes = [Cause(cause="content", where=f"x/{n}.py", member=f"x/{n}.py", detail=str(n)) for n in range(700)]
    for kind in ("device-code", "host-code"):
        named = [Change(name=f"f{number}()", new_size_bytes=1) for number in range(50)]
        causes += [Cause(cause=kind, where=each, member=each, detail="", changes=named) for each in libraries]
    shown = text(artifact("x.whl", kernels, causes))
    assert len(shown.splitlines()) <= 40
    for words in ("120 kernels changed", "and 28 more rows", "content in 700 files", "device-code in 30 files"):
        assert words in shown


def test_a_comparison_stored_without_figures_still_names_its_kernels():
    changes = [Change(name="step(float*)", old_size_bytes=384, new_size_bytes=512)]
    stored = artifact(
        "x.so", [], [Cause(cause="device-code", where="sm_80", detail="1 kernel changed", changes=changes)]
    )
    assert "step(float*)  (384 -> 512 bytes)" in text(stored)


FIGURES = st.tuples(st.none() | st.integers(0, 3), st.none() | st.integers(0, 3))
NAMES = st.sampled_from(["a()", "void a<1>()", "void a<2>()", "b", "_ZN2ns1cIiEEvv"])


@given(st.lists(st.builds(change, NAMES, FIGURES, FIGURES, arch=st.sampled_from(["sm_80", "gfx90a"])), min_size=1))
def test_every_change_is_in_one_row_and_no_worse_one_is_hidden(changes):
    rows = kernel_rows({"": [artifact("x", changes)]})
    shown = {(detail.name, arch) for row in rows for detail in row.details for arch in detail.archs}
    assert shown == {(each.name, each.arch) for each in changes}
    assert sum(row.count for row in rows) == len({each.name for each in changes})
    has_spill = any(each.old.stack_bytes == 0 and each.new.stack_bytes for each in changes)
    assert (rows[0].concern is Concern.BEGAN_TO_SPILL) == has_spill
    assert kernel_rows({"": [artifact("x", changes[::-1])]}) == rows
    cells = [line.strip("| ").split(" | ") for line in table_markdown(rows, str, limit=9)[4:]]
    assert [" ".join(each).split() for each in cells] == [line.split() for line in table_text(rows, limit=9)[2:]]
