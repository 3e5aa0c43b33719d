"""What `verify --vary` changes between builds, and how it learns that a change reached the build."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from orchestrator.plan.environment import OWN_PATH
from orchestrator.plan.options import Pins

FIXES = {
    "path": "Keep the source's folder out of the output, for instance with -ffile-prefix-map=$PWD=.",
    "time": "Keep __DATE__, SOURCE_DATE_EPOCH and the files' times out of the output, or build with a fixed time."
    " A wheel follows SOURCE_DATE_EPOCH by design; to accept that, pass --keep time.",
    "umask": "Start the build with umask 022, or set the modes of the files that go into an archive.",
    "locale": "Sort and format with LC_ALL=C.",
    "time-zone": "Format times in UTC, for instance with date -u.",
    "host-name": "Keep the output of hostname and uname -n out of the build.",
    "jobs": "Keep the job count out of the output, and give files to linkers and archivers in a fixed order.",
}
"""By variation, the likeliest first."""
UNSTABLE_FIX = "Look for the clock, a random number, a process id or a race between jobs."

# A locale that the image lacks is silently taken for C, and most images have only C and C.UTF-8, which sort alike.
# So use one of a language if there is any, else compile one that sorts a, A, b, B like those, else fall back on C.
_LOCALE = r"""{
sb_folder=FOLDER
[ -f $sb_folder/name ] || (
    export LC_ALL=C; mkdir -p $sb_folder && cd $sb_folder || exit
    for name in $(locale -a); do case $name in ??_??.utf8 | ??_??.UTF-8) echo $name >name; exit ;; esac; done
    echo C >name
    each() { i=$1; while [ $i -le $2 ]; do printf "$3" $i $((i + $4)); i=$((i + 1)); done; }
    { printf '<code_set_name> UTF-8\n<escape_char> /\n<mb_cur_min> 1\n<mb_cur_max> 6\nCHARMAP\n'
      each 0 127 '<U%04X> /x%02x\n' 0; echo END CHARMAP; } >charmap
    { printf 'LC_COLLATE\norder_start forward\n'
      each 0 64 '<U%04X>\n%.0s' 0; each 91 96 '<U%04X>\n%.0s' 0; each 123 127 '<U%04X>\n%.0s' 0
      each 97 122 '<U%04X>\n<U%04X>\n' -32; printf 'UNDEFINED\norder_end\nEND LC_COLLATE\n'; } >source
    cp -RL /usr/lib/locale/C.[uU]*8 en_ZZ.UTF-8 || exit
    localedef -c -f ./charmap -i ./source ./made
    cp made/LC_COLLATE en_ZZ.UTF-8/ && echo en_ZZ.UTF-8 >name
)
read -r LC_ALL <$sb_folder/name; export LC_ALL LANG="$LC_ALL"
[ "$LC_ALL" != en_ZZ.UTF-8 ] || export LOCPATH=$sb_folder
} >/dev/null 2>&1
""".replace("FOLDER", f"{OWN_PATH}/locale")

PROBE = r"""set +e; exec 2>/dev/null
printf 'B\na\n' >"$MATRIX_RESULTS/letters"
read -r name </proc/sys/kernel/hostname
echo "@@ path $PWD"
echo "@@ time $SOURCE_DATE_EPOCH"
echo "@@ umask $(umask)"
echo "@@ locale $LC_ALL, sorts" $(sort "$MATRIX_RESULTS/letters")
echo "@@ time-zone $(date +%z || echo "$TZ")"
echo "@@ host-name $name"
echo "@@ jobs $MATRIX_JOBS"
"""
"""A phase that prints each setting as the build had it, after the entry's own `env` and `activate`."""


def read_probe(log: str) -> dict[str, str]:
    return {name: value for name, value in re.findall(r"^@@ (\S+) (.*)$", log, re.MULTILINE) if name in FIXES}


def varied_pins(names: Collection[str], *, jobs: int | None) -> Pins:
    """The usual pins, but for the named ones. `jobs` is the first build's count, if there has been one."""
    changes: dict[str, dict[str, Any]] = {
        "path": {"source_path": "/another-source-folder"},
        "time": {"epoch": 1_751_730_299},  # 2025-07-05 15:44:59: no field of a date stays the same
        "umask": {"umask": "027"},
        "locale": {"locale_script": _LOCALE},
        "time-zone": {"time_zone": "VARY+11:30"},  # a rule, unlike a zone's name, needs no tzdata
        "host-name": {"hostname": "another-host"},
        "jobs": {"jobs": (jobs or 1) // 2 or 2},  # fewer where possible, so that memory suffices
    }
    return replace(Pins(jobs=jobs), **{key: value for name in names for key, value in changes[name].items()})
