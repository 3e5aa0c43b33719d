import pytest

from orchestrator.results.logs import first_errors


@pytest.mark.parametrize("before", [0, 5, 150_000])
@pytest.mark.parametrize(
    "line",
    ["a.c:3:1: \x1b[01;31merror: \x1b[mno", "CMake Error at x", "make: *** [all] 2", "nvcc fatal   : Unsupported"],
)
def test_the_first_error_is_found_with_its_line_number(tmp_path, before, line):
    (tmp_path / "log").write_text("cc -Werror errors.c\n" * before + f"{line}\n" + "more\n" * 50 + "b.c: error: late\n")
    lines, number = first_errors(tmp_path / "log")
    assert number == before + 1
    assert lines[min(before, 2)] == line.replace("\x1b[01;31m", "").replace("\x1b[m", "") and len(lines) <= 12


def test_without_an_error_the_last_lines_are_given(tmp_path):
    (tmp_path / "log").write_text("".join(f"10%\r{n}\n" for n in range(100)))
    assert first_errors(tmp_path / "log") == ([str(n) for n in range(91, 100)], None)


@pytest.mark.parametrize(
    ("announcement", "cause"),
    [
        ("  error: subprocess-exited-with-error", "      fast.c:3:1: error: no such type"),
        ("  error: subprocess-exited-with-error\n  Traceback (most recent call last):", "  Exception: no toolkit"),
        ("FAILED: k.o", "k.cu(3): error: no such type"),
        ("t.py::test_a FAILED    [  6%]", "E   assert 1 == 2"),
        ("[gw0] [ 50%] FAILED t.py::test_a", "E   assert 1 == 2"),
        ("t.py::test_a \x1b[31mFAILED\x1b[0m\x1b[31m  [100%]", "\x1b[1m\x1b[31mE   assert 1 == 2"),
        ("Traceback (most recent call last):", "ModuleNotFoundError: No module named 'torch'"),
        (
            "CMake Error at /usr/share/cmake/Modules/CMakeTestCUDACompiler.cmake:103 (message):",
            "    nvcc fatal   : Unsupported gpu architecture 'compute_52'",
        ),
    ],
)
def test_a_cause_is_shown_rather_than_the_line_that_announces_it(tmp_path, announcement, cause):
    opening = f"{announcement}\n" + "busy\n" * 30
    closing = "ERROR: Failed building wheel for fast\n"
    (tmp_path / "log").write_text(f"{opening}{cause}\n{closing}")
    lines, number = first_errors(tmp_path / "log")
    assert (lines[2], number) == (cause.rpartition("[31m")[2], opening.count("\n") + 1)

    (tmp_path / "log").write_text(opening + closing)
    assert first_errors(tmp_path / "log")[1] == 1
