"""The compiler cache against an uncached compile, over changes that a list of dependencies does not show."""

import random
import shlex

import pytest

from tests.needs import need
from tests.toolchains.sources import FUNCTION, HIP, HIP_KERNEL, HIP_PROGRAMS, KERNEL

USES_VALUE = "int answer() { return VALUE; }\n"
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
TESTS = "#if {}\nint extra = 1;\n#endif\n"


@pytest.fixture(autouse=True)
def has_ccache():
    need("ccache", "g++")


def write(path, text):
    return f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} >{path}; touch -d @$SOURCE_DATE_EPOCH {path}'


CHANGES = {
    "hidden in a folder that was missing": (
        {"f.cpp": '#include "v.h"\n' + USES_VALUE, "old/v.h": ONE},
        "g++ -Inew -Iold",
        write("new/v.h", TWO),
    ),
    "hidden beside the file that includes it": (
        {"f.cpp": '#include "a/x.h"\n' + USES_VALUE, "a/x.h": '#include "v.txt"\n', "old/v.txt": ONE},
        "clang++-19 -Iold",
        write("a/v.txt", TWO),
    ),
    "hidden where a guard had skipped it": (
        {
            "f.cpp": '#include "v.h"\n#include "a/x.h"\n' + USES_VALUE,
            "a/x.h": '#include "v.h"\n',
            "old/v.h": f"#ifndef V\n#define V\n{ONE}#endif\n",
        },
        "g++ -Iold",
        write("a/v.h", f"#undef VALUE\n{TWO}"),
    ),
    "a system header hidden": (
        {"f.cpp": "#include <sys/param.h>\n#ifndef VALUE\n" + ONE + "#endif\n" + USES_VALUE},
        "g++ -isystem /tmp/sdk",
        write("/tmp/sdk/sys/param.h", TWO),
    ),
    "named by a macro": (
        {"f.cpp": "#define NAME(x) #x\n#include NAME(d/v.h)\n" + USES_VALUE, "old/d/v.h": ONE},
        "g++ -Iold",
        write("d/v.h", TWO),
    ),
    "forced": ({"f.cpp": USES_VALUE, "old/v.h": ONE}, "g++ -Iold -include v.h", write("v.h", TWO)),
    "next": (
        {"f.cpp": "#include <v.h>\n" + USES_VALUE, "a/v.h": "#include_next <v.h>\n", "c/v.h": ONE},
        "g++ -Ia -Ib -Ic",
        write("b/v.h", TWO),
    ),
    "tested for": ({"f.cpp": TESTS.format("__has_include(<x/y>)")}, "g++ -I.", write("x/y", "")),
    "tested for and removed": ({"f.cpp": TESTS.format('__has_include("y")'), "y": ""}, "g++", "rm y"),
    "tested for by a macro": (
        {"f.cpp": "#define HAS(x) \\\n __has_include(x)\n" + TESTS.format("HAS(<y>)")},
        "g++ -I.",
        write("y", ""),
    ),
    "tested for by a made-up name": (
        {"f.cpp": "#define S(x) #x\n#define N(x) S(x##_y.h)\n" + TESTS.format("__has_include(N(x))")},
        "clang++-19",
        write("x_y.h", ""),
    ),
    "the second of two equal headers": (
        {"f.cpp": '#include "a.h"\n#include "b.h"\n', "a.h": "#pragma once\n", "b.h": "#pragma once\n"},
        "g++",
        write("b.h", "#pragma once\nint extra = 1;\n"),
    ),
    "an SDK behind a link": (
        {
            "f.cpp": "#include <x.h>\n" + USES_VALUE,
            **{f"/tmp/{n}/x.h": '#include "v.h"\n' for n in "12"},
            "/tmp/1/v.h": ONE,
            "/tmp/2/v.h": TWO,
        },
        "[ -e /tmp/current ] || ln -s 1 /tmp/current; g++ -isystem /tmp/current",
        "ln -sfn 2 /tmp/current",
    ),
    "a file of options in another": (
        {"f.cpp": USES_VALUE, "outer": "-O1 '@in ner'", "in ner": "-DVALUE=1"},
        "g++ @outer",
        "echo -DVALUE=2 >'in ner'",
    ),
    "an assembler of the same size and time": (
        {"f.cpp": FUNCTION},
        "[ -e /tmp/as ] || cp -p /usr/bin/as /tmp; g++ -g -B/tmp",
        r"sed -i 's/\.eh_frame/.eh_framE/g' /tmp/as; touch -r /usr/bin/as /tmp/as",
    ),
    "a header that only the device reads": (
        {"f.cpp": HIP_KERNEL, "old/device.h": ONE},
        f"{HIP} -Iold -x hip",
        write("device.h", TWO),
    ),
    "a kernel's source hidden": (
        {"f.cpp": '#include "tune.cu"\n' + USES_VALUE, "any/tune.cu": ONE},
        "nvcc -Icuda -Iany -x cu",
        write("cuda/tune.cu", TWO),
    ),
    "the time of a header in line info": (
        {"f.cpp": "#include <k.h>\n", "/tmp/sdk/k.h": KERNEL},
        "nvcc -lineinfo -I/tmp/sdk -x cu",
        "touch -d @1 /tmp/sdk/k.h",
    ),
    "the host compiler's file of options": (
        {"f.cpp": USES_VALUE, "host.rsp": "-DVALUE=1"},
        "nvcc -Xcompiler=-fPIC,@host.rsp",
        "echo -DVALUE=2 >host.rsp",
    ),
}


@pytest.mark.parametrize(("files", "compiler", "change"), CHANGES.values(), ids=CHANGES)
def test_the_old_object_is_not_served_after(bench, files, compiler, change):
    need(*(name for name in ("clang++-19", "nvcc") if name in compiler))
    need(*(HIP_PROGRAMS if HIP in compiler else ()))
    build, command = bench(files).prepare(), f"{compiler} -c f.cpp -o"
    build.sh(f"{command} out.o; {command} out.o; cp out.o old.o; {change}\n{command} out.o; {command} out.o")
    assert build.outcomes() == ["miss", "hit", "miss", "hit"]
    build.sh(f"cp out.o new.o; export CCACHE_DISABLE=1; {command} out.o")
    md5s = build.md5s("*.o")
    assert md5s["old.o"] != md5s["new.o"] == md5s["out.o"]


def test_a_new_file_that_nothing_finds_and_a_return_to_an_earlier_state_are_hits(bench):
    build = bench({"f.cpp": '#include "v.h"\n' + USES_VALUE, "b/v.h": ONE, "c/other.h": ""}).prepare()
    hide = write("a/v.h", TWO)
    changes = [hide, "rm a/v.h", write("a/unused.h", ""), write("c/v.h", TWO), hide, "rm a/v.h", hide]
    build.sh("".join(f"{change}\ng++ -Ia -Ib -Ic -c f.cpp\n" for change in changes))
    assert build.outcomes() == ["miss", "miss", "hit", "hit", "miss", "hit", "hit"]


@pytest.mark.parametrize(
    "change", [write("old/v.h", TWO), write("new/v.h", TWO), "ln -sfn other link", "mv old gone; mv other old"]
)
def test_an_object_is_not_kept_if_a_header_changed_while_it_was_compiled(bench, change):
    # The compiler waits for its rules to be read, which it writes once it has read the headers.
    files = {"f.cpp": "#include <v.h>\n" + USES_VALUE, "/tmp/old/v.h": ONE, "/tmp/other/v.h": TWO}
    build = bench(files).prepare()
    build.sh("cd /tmp; ln -s old link; mkfifo rules")
    build.sh(
        "cd /tmp; g++ -Inew -I/tmp/link -MD -MF rules -c /src/f.cpp &\n"
        f"exec 3<rules; rules=$(cat <&3); exec 3<&-; {change}\n"
        # Ours reads them too, before it looks at the files.
        'echo "$rules" >rules; rm rules; wait $!'
    )
    assert build.outcomes() == ["uncached a file changed during the compile"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("-c f.cpp -fstack-usage", "the option -fstack-usage is not understood"),
        ("-c f.cpp @options", "the option --coverage is not understood"),
        ("-c f.cpp -Wa,-adhln=listing", "the option -Wa,-adhln is not understood"),
        ("-shared f.cpp", "the command makes no object file"),
        ("-c time.cpp", "a file uses __TIME__"),
    ],
)
def test_what_is_not_understood_is_compiled_with_its_reason(bench, arguments, reason):
    build = bench({"f.cpp": FUNCTION, "options": "--coverage", "time.cpp": "char when[] = __TIME__;\n"}).prepare()
    counts = build.used(f"g++ {arguments}; g++ {arguments}").objects
    assert str(counts) == f"0 hit, 0 missed, 2 not cacheable ({reason})"


FOLDERS = ("a", "b", "c/d", "'e f'")
NAMES = ("x.h", "y.inc", "sub/z", "x.h")


def random_header(chance, number, name):
    lines = [f"int seen_{number} = 1;"] if chance.random() < 0.9 else []
    for other in chance.sample(NAMES, chance.randrange(3)):
        spelled = chance.choice(['"{}"', "<{}>"]).format(other)
        test = chance.choice(["__has_include", "HAS"])
        kind = chance.choice(["include", "include", "test"] if other != name else ["next"])
        lines += {
            "include": [f"#if {test}({spelled})", f"#include {spelled}", "#endif"],
            "test": [f"#if {test}({spelled})", f"int found_{number}_{len(lines)} = 1;", "#endif"],
            "next": [f"#if __has_include_next(<{other}>)", f"#include_next <{other}>", "#endif"],
        }[kind]
    guard = (
        ["#pragma once", *lines]
        if chance.random() < 0.5
        else [f"#ifndef G{number}", f"#define G{number}", *lines, "#endif"]
    )
    return "\n".join([*guard, ""])


def random_options(chance):
    kinds = ("-I", "-I", "-isystem ", "-iquote ", "-idirafter ")
    return " ".join(chance.choice(kinds) + folder for folder in chance.sample(FOLDERS, 3)) + " -Ilink -Ilast"


def random_change(chance, number):
    name = chance.choice(NAMES)
    path = f"{chance.choice([*FOLDERS, '.'])}/{name}"
    written = f"rm -f {path}; {write(path, random_header(chance, number, name))}"
    others = [
        f"ln -sfn {chance.choice(FOLDERS)} link",
        f"echo {shlex.quote(random_options(chance))} >options",
        f"echo >unused{number}.h",
    ]
    return chance.choice([written] * 4 + [f"rm -f {path}"] * 2 + others)


@pytest.mark.parametrize(("compiler", "seed"), [("gcc", 1), ("gcc", 2), ("clang-19", 3)])
def test_random_edits_never_give_a_stale_object(bench, compiler, seed):
    need(compiler)
    chance, count = random.Random(seed), 30
    source = '#define HAS(x) __has_include(x)\n#include "x.h"\n#define NAME <sub/z>\n#include NAME\n'
    files = {"f.c": source, "options": random_options(chance), **{f"last/{name}": "" for name in NAMES}}
    build, command = bench(files).prepare(), f"{compiler} -w @options -c f.c -o"
    compare = f"{command} cached.o; CCACHE_DISABLE=1 {command} plain.o; md5sum cached.o plain.o"
    said = build.sh("".join(f"{random_change(chance, number)}\n{compare}\n" for number in range(count)))
    md5s = said.split()[::2]
    assert md5s[::2] == md5s[1::2]
    assert len(set(md5s)) > 2
    assert build.hits() > 5
    assert set(build.outcomes()) == {"hit", "miss"}
