"""Shell text that carries an image's VOLUMEs from one container to the next.

A daemon saves nothing under a VOLUME, so before a save its files are copied among the container's own, and after a
start they are copied back. Whatever is mounted on or in a volume is the host's, and is neither read nor touched.
"""

import shlex
from collections.abc import Iterable

from orchestrator.engines.seam import VOLUME_COPIES

# `each ROOT FOLDER ACTION` acts on the largest parts of ROOT/FOLDER that have no mount point in them.
_EACH = r"""set -e
while read -r _ _ _ _ point _; do mounts="$mounts<$(printf %b "$point")>"; done </proc/self/mountinfo
for target in {mounted}; do hosts="$hosts<$(cd -P "$target" 2>/dev/null && pwd || :)>"; done
each() {{
    for child in "$1$2"/* "$1$2"/.[!.]* "$1$2"/..?*; do
        [ -e "$child" ] || [ -L "$child" ] || continue
        case $mounts in *"<${{child#"$1"}}>"*) ;; *"<${{child#"$1"}}/"*) each "$1" "${{child#"$1"}}" "$3" ;;
        *) $3 "${{child#"$1"}}" ;; esac
    done
}}
drop() {{ rm -rf "$1"; }}
keep() {{ mkdir -p "{copies}${{1%/*}}"; cp -a "$1" "{copies}$1"; }}
bring() {{ cp -a "{copies}$1" "$1"; }}
for top in {volumes}; do
    cd -P "$top"; top=$PWD
    case $hosts in *"<$top>"*) ;; *) {action} ;; esac
done
"""
SAVE = f'drop "{VOLUME_COPIES}$top"; mkdir -p "{VOLUME_COPIES}$top"; each "" "$top" keep'
RESTORE = f'if [ -d "{VOLUME_COPIES}$top" ]; then each "" "$top" drop; each {VOLUME_COPIES} "$top" bring; fi'


def script(action: str, volumes: Iterable[str], *, mounted: Iterable[str]) -> str:
    """`action` is SAVE or RESTORE. `mounted` are the targets of the host's folders."""
    return _EACH.format(
        action=action, volumes=shlex.join(sorted(volumes)), mounted=shlex.join(mounted), copies=VOLUME_COPIES
    )
