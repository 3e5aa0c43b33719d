from dataclasses import replace

import pytest
from playwright.sync_api import expect

from orchestrator.artifacts.verdicts import ArtifactComparison, Aspect, Comparison, KernelChange, Resources, Verdict
from tests.report.sample_runs import add_entry, finish, new_run

NAMES = ["spill", "gemm", "add", "<img src=x>", "rope", "softmax"]


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """Six templates of two types change in a library and its wheel, on two entries."""
    reports = tmp_path_factory.mktemp("kernels")
    for night in range(2):
        stored = new_run(reports, night)
        for arch in ("sm_80", "sm_90"):
            add_entry(stored, f"nvidia-{arch}")
        finish(stored)

    def comparison(arch):
        kernels = [
            KernelChange(
                name=f"{name}<{kind}>(int)" if name.isalpha() else name,
                arch=arch,
                what=[Aspect.INSTRUCTIONS],
                old=Resources(size_bytes=128, registers=32, stack_bytes=0),
                new=Resources(size_bytes=256, registers=30 + 2 * position, stack_bytes=264 * (name == "spill")),
            )
            for position, name in enumerate(NAMES)
            for kind in ("float", "half")
        ]
        files = [
            ArtifactComparison(path=path, verdict=Verdict.DIFFERENT, kernels=kernels) for path in ("k.so", "k.whl")
        ]
        return Comparison(verdict=Verdict.DIFFERENT, artifacts=files)

    stored.run.changes = [replace(each, comparison=comparison(each.entry[-5:])) for each in stored.run.changes]
    return stored


def test_one_table_can_be_sorted_searched_and_opened(page, render, changed):
    page.goto(render(changed))
    names = page.locator(".kernel-row th")
    expect(names).to_have_count(6)
    expect(page.locator(".kernel-row").first).to_contain_text("began to spill32 → 300 → 264")
    expect(page.locator("[id='at=binaries'] article")).to_have_count(1)
    assert page.locator("img").count() == 0
    for first in ("softmax", "spill"):
        page.get_by_role("button", name="Registers").click()
        expect(names.first).to_contain_text(first)
    page.locator("#kernel-search").fill("gemm<HALF sm_90")
    names.click()
    page.reload()
    expect(names).to_contain_text(["gemm"])
    expect(page.locator(".instance")).to_have_count(1)
    expect(page.locator(".instance")).to_contain_text("nvidia-sm_80, nvidia-sm_90 · k.so, k.whl")
    page.go_back()
    expect(names).to_have_count(6)


def test_the_summary_ends_with_the_same_table(render, changed):
    render(changed)
    summary = (changed.folder / "summary.md").read_text()
    assert "no result changed; bytes differ on 2 entries; 11 kernels changed" in summary
    table = summary.rstrip().rpartition("\n\n")[2]
    assert [table.count(name) for name in ("gemm", "rope", "softmax")] == [1, 1, 1]
