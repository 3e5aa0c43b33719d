"""What is a stamp between two files, and between two runs."""

from datetime import UTC, datetime

import pytest

from orchestrator.artifacts.compare import compare_files
from orchestrator.artifacts.explain.stamps import stamps_between, text_at_end
from orchestrator.artifacts.origins import BuildOrigin
from tests.artifacts.pairs import GCC, compare, outcome

EPOCH = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
NOON = datetime(2026, 3, 5, 12, tzinfo=UTC).timestamp()
ORIGINS = (
    BuildOrigin(source_path="/src", periods=((EPOCH, EPOCH), (NOON, NOON + 60))),
    BuildOrigin(
        source_path="/else",
        periods=((EPOCH + 86400, EPOCH + 86400), (NOON + 3600, NOON + 3660)),
        time_zone="X" * 3 + "+2",
    ),
)


@pytest.mark.parametrize(
    ("old", "new", "between_files", "between_runs"),
    [
        ("/src/a/k.cu", "/else/a/k.cu", True, True),
        ("/src/k.cu:12", "/else/k.cu:12", True, True),
        ("/opt/fast/k.cu", "/opt/slow/k.cu", True, False),
        ("/src/fast/k.cu", "/else/slow/k.cu", True, False),
        ("/srcs/k.cu", "/elses/k.cu", True, False),
        ("/src/k.cu:12", "/else/k.cu:13", False, False),
        ("failed at /src/k.cu, line 3", "failed at /else/k.cu, line 3", False, True),
        ("cc -I/src/include", "cc -I/else/include", False, True),
        ("/usr/bin/nvcc -O3 /tmp/k.cu", "/usr/bin/nvcc -O0 /tmp/k.cu", False, False),
        ("/usr/bin/nvcc -I/a/b.h", "/usr/bin/nvcc -I/c/b.h", False, False),
        ("/bin/cat /a/k.cu", "/bin/rm /a/k.cu", False, False),
        ("Jan  1 2024", "Jan  2 2024", True, True),
        ("built Mar  5 2026 12:00:30", "built Mar  5 2026 13:00:10", True, True),
        ("v2 (2026-03-05T12:00:30Z)", "v2 (2026-03-05T11:00:10Z)", False, True),
        ("Thu Mar  5 12:00:01 UTC 2026", "Thu Mar  5 13:00:01 UTC 2026", True, True),
        ("12:30:00", "12:45:00", True, False),
        ("Jan  1 2030", "Jan  1 2031", True, False),
        ("Feb 31 2024", "Jan  2 2024", True, False),
        ("timeout 00:00:30", "timeout 00:00:45", False, False),
        ("expires Jan  1 2030", "expires Jan  1 2031", False, False),
    ],
)
def test_a_stamp_is_a_whole_string_or_a_builds_own_path_or_time(old, new, between_files, between_runs):
    found = [stamps_between(old.encode(), new.encode(), origins) is not None for origins in (None, ORIGINS)]
    assert found == [between_files, between_runs]


def test_a_string_begins_after_the_data_before_it():
    assert text_at_end(b"\0\0\xc0?/src/\xe4\xb8") == b"/src/\xe4\xb8"
    assert text_at_end("\1\0run /中".encode()) == "run /中".encode()


def test_a_command_in_a_library_is_data_and_another_folder_is_so_between_runs(build):
    def library(string):
        return build(f"{GCC} '-DGREETING=\"{string}\"' host.cpp")

    result = compare(library("/usr/bin/nvcc -O3 /tmp/k.cu"), library("/usr/bin/nvcc -O0 /tmp/k.cu"))
    assert outcome(result) == ("different", {"host-data"})
    old, new = library("/opt/fast/k.cu"), library("/opt/slow/k.cu")
    assert outcome(compare(old, new)) == ("stamps-only", {"build-path"})
    assert outcome(compare_files(old, new, path="out", origins=ORIGINS)) == ("different", {"host-data"})
