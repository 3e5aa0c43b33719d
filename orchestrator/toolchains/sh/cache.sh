# The end of `compile.sh` for a call that may be cached. If it may not, returns with the reason in $sb_refusal.
# ccache stores the objects, evicts them and checks the content of the files that were read. The rest is ours:
# - `key.awk` makes the key, from what the driver says it will run. ccache sees it only as a file to hash.
# - ccache's compiler is `miss.sh`, which runs the command as the build gave it.
# - With the object ccache keeps a script from `lookups.awk`, which must pass before a hit counts.

sb_scratch=/matrix/toolchain/scratch/$$
: >"$sb_scratch.start"
# CMake reads PATH from what a probe prints.
[ -z "$sb_probe" ] || sb_note_folders "$PATH"
sb_number=5 sb_descriptors=
for sb_name in $sb_folders; do
    eval "sb_folder_$sb_number=\$sb_name"
    sb_descriptors="$sb_descriptors $sb_number<$sb_name" sb_number=$((sb_number + 1))
done
[ -n "$sb_mapped" ] && [ $sb_number -le 10 ] || sb_folders= sb_descriptors=

export SAMEBUILD_SCRATCH="$sb_scratch" SAMEBUILD_SOURCE="$sb_source" SAMEBUILD_PROBE="$sb_probe"
sb_refusal="awk failed"
SAMEBUILD_FOLDERS=$sb_folders SAMEBUILD_KIND=$sb_kind SAMEBUILD_MEMOS=$sb_ccache/programs \
    SAMEBUILD_SIGNATURE=$sb_signature PWD=$PWD awk -f /matrix/toolchain/key -- "$sb_real" "$sb_target" "$@" \
    >"$sb_scratch.job" 2>/dev/null && sb_refusal= && . "$sb_scratch.job"
[ "$sb_probe" != id ] || sb_output=$sb_scratch.tar

# sb_lacks FOLDER/ NAME/NAME/... succeeds if the folder has none of these files.
sb_lacks() {
    [ -d "$1" ] || return 0
    for sb_name in $2; do [ ! -f "$1$sb_name" ] || return; done
}

sb_still_right() {
    IFS=/
    . "$sb_scratch.notes"
    sb_status=$?
    unset IFS
    return $sb_status
}

sb_look_up() (
    unset CCACHE_DISABLE CCACHE_BASEDIR CCACHE_NODIRECT CCACHE_NODEPEND CCACHE_HARDLINK CCACHE_COMPILER CCACHE_CC \
        CCACHE_IGNOREHEADERS CCACHE_INODECACHE CCACHE_SLOPPINESS CCACHE_PREFIX CCACHE_HASHDIR
    export CCACHE_DIR="$sb_ccache" CCACHE_MAXSIZE="$sb_ccache_size" CCACHE_CONFIGPATH=/dev/null CCACHE_UMASK=000 \
        CCACHE_TEMPDIR=/matrix/toolchain/scratch CCACHE_DEPEND=1 CCACHE_NOINODECACHE=1 CCACHE_COMPILERCHECK=none \
        CCACHE_NOHASHDIR=1 CCACHE_EXTRAFILES="$sb_scratch.key" SAMEBUILD_ARCHS="$sb_archs" SAMEBUILD_NUMBERED="$sb_folders"
    [ $sb_tries -lt 4 ] || export CCACHE_RECACHE=1
    eval 'exec "$@"' "$sb_descriptors"
)

sb_finish() {
    sb_count "$2"
    set +f
    rm -f "$sb_scratch".*
    exit "$1"
}

sb_tries=0
while [ -z "$sb_refusal" ]; do
    : >"$sb_scratch.ran" >"$sb_scratch.notes"
    sb_look_up "$sb_ccache_program" /matrix/toolchain/miss -c /matrix/toolchain/object.c -o "$sb_output" \
        -MD -MF "$sb_scratch.d" -MT object --serialize-diagnostics "$sb_scratch.notes" >/dev/null 2>&1
    sb_failed=$?
    if read -r sb_status sb_outcome <"$sb_scratch.ran"; then
        [ ! -s "$sb_scratch.out" ] || cat "$sb_scratch.out"
        [ ! -s "$sb_scratch.err" ] || cat "$sb_scratch.err" >&2
        sb_finish "$sb_status" "$sb_outcome"
    fi
    if [ $sb_failed != 0 ] || [ ! -s "$sb_scratch.notes" ] || [ $sb_tries = 4 ]; then
        sb_refusal="ccache failed"
    elif sb_still_right; then
        sb_repeat && { [ "$sb_probe" != id ] || tar -xmf "$sb_output"; }
        sb_finish $? hit
    else
        # What was stored after this object had been turned down lies under a key that says so.
        cat "$sb_scratch.notes" >>"$sb_scratch.key"
        sb_tries=$((sb_tries + 1))
    fi
    rm -f "$sb_output"
done
set +f
rm -f "$sb_scratch".*
