"""Reads a project's CMake files, and proposes the phases that build and test it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.workflows.starter.proposal import EVERYTHING_INSTALLED, Proposal, calls, code_of, copy_binaries

_VENDOR_WORDS = {
    "nvidia": "NVIDIA|CUDA",
    "amd": "AMD|ROCM|HIP",
    "hygon": "HYGON|DCU",
    "metax": "METAX|MACA",
    "moore": "MOORE|MUSA",
    "iluvatar": "ILUVATAR|COREX",
    "cambricon": "CAMBRICON|MLU",
    "ascend": "ASCEND|CANN",
}
_FETCHED = '-DFETCHCONTENT_BASE_DIR="$HOME/fetched"'


@dataclass(frozen=True)
class CMakeProject:
    folder: Path
    files: list[Path]

    @cached_property
    def top(self) -> str:
        return code_of([self.folder / "CMakeLists.txt"])

    @cached_property
    def _scripts(self) -> list[Path]:
        return [path for path in self.files if path.name == "CMakeLists.txt" or path.suffix == ".cmake"]

    @cached_property
    def code(self) -> str:
        return code_of(self._scripts)

    @cached_property
    def _off(self) -> list[str]:
        """The options that are off by default."""
        return re.findall(r'(?i)\boption\s*\(\s*(\w+)\s+"[^"]*"\s*(?:OFF|FALSE|NO|0)?\s*\)', self.top)

    @property
    def back_ends(self) -> dict[str, str]:
        return {
            vendor: f"-D{option}=ON"
            for vendor, words in _VENDOR_WORDS.items()
            for option in reversed(self._off)
            if re.fullmatch(rf"(?:\w+_)?(?:WITH|USE|ENABLE)_(?:{words})", option)
        }

    @property
    def always_needs_cuda(self) -> bool:
        """An indented call is under a condition, so the project builds and tests without it too."""
        names = re.findall(r'(?im)^add_subdirectory\s*\(\s*"?([^\s")]+)', self.top)
        code = f"{self.top}\n{code_of(self.folder / name / 'CMakeLists.txt' for name in names)}"
        return bool(re.search(r"(?m)^(?i:project\s*\(\s*[^\s)]+|enable_language\s*\()[^)]*\bCUDA\b", code))

    @property
    def asks_card_for_arch(self) -> bool:
        return bool(re.search(r'CUDA_ARCHITECTURES[\s"]+native', self.code))

    def code_in_use(self, turned_on: list[str]) -> str:
        """Without the blocks under an option that stays off, such as the docs', and the folders that they add."""
        off = "|".join(set(self._off) - set(turned_on)) or "(?!)"
        # A block ends at the next branch or `endif` that is indented as its `if` is.
        block = re.compile(rf"(?ms)^([ \t]*)(?i:if)\s*\(\s*(?:{off})\s*\).*?^\1(?i:else|endif)")
        unused = [
            (path.parent / name).resolve()
            for path in self._scripts
            for match in block.finditer(code_of([path]))
            for name in re.findall(r'(?i)\b(?:add_subdirectory|include)\s*\(\s*"?([^\s")]+)', match[0])
        ]
        used = (path for path in self._scripts if not any(map(path.resolve().is_relative_to, unused)))
        return block.sub("", code_of(used))


def fetches_at_configure(code: str) -> bool:
    return calls(code, "FetchContent_Declare")


def downloads_otherwise(code: str) -> bool:
    return calls(code, "ExternalProject_Add|CPMAddPackage") or bool(re.search(r"(?i)\bfile\s*\(\s*DOWNLOAD\b", code))


def propose_cmake(project: CMakeProject) -> Proposal:
    top, code = project.top, project.code
    has_tests = calls(code, r"add_test|\w+_discover_tests|gtest_add_tests") and (
        calls(top, "enable_testing") or re.search(r"(?i)include\s*\(\s*CTest\b", top)
    )
    found = re.findall(r"\b(?i:option)\s*\(\s*((?:\w+_)?(?:BUILD|ENABLE)_TEST(?:S|ING)?)\b", top)
    test_options = list(dict.fromkeys(found)) if has_tests else []
    if calls(code, "install"):
        install = "cmake --install build"
    elif re.search(r"(?i)\badd_(executable|library)\s*\(\s*[^\s)]+\s(?!\s*(INTERFACE|ALIAS|OBJECT)\b)", code):
        install = copy_binaries("build -name CMakeFiles -prune -o")
    else:
        install = ""

    # Not `cmake --install --prefix`, which rules that spell out ${CMAKE_INSTALL_PREFIX} and .pc files never see.
    options = '-DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$MATRIX_PREFIX"'
    if more := [f"-D{option}=ON" for option in test_options] + ["$CMAKE_ARGS"] * bool(project.back_ends):
        options += f" \\\n  {' '.join(more)}"
    in_use, setup = project.code_in_use(test_options), ""
    if fetches_at_configure(in_use) and not downloads_otherwise(in_use):
        setup = f'cmake -S . -B "$HOME/fetching" {options} \\\n  {_FETCHED}'
        options += f" \\\n  {_FETCHED} -DFETCHCONTENT_FULLY_DISCONNECTED=ON"
    test = 'ctest --test-dir build --output-on-failure --output-junit "$MATRIX_RESULTS/ctest.xml"'
    return Proposal(
        kind="CMake",
        setup=setup,
        build=f'cmake -S . -B build {options}\ncmake --build build -j "$MATRIX_JOBS"',
        install=install,
        test=test if has_tests else "",
        artifacts=EVERYTHING_INSTALLED if install else "",
        network=("build",) if downloads_otherwise(in_use) else (),
        cuda=project.always_needs_cuda,
        asks_card_for_arch=project.asks_card_for_arch,
        back_ends=project.back_ends,
    )
