# What `compile.sh` and `miss.sh` share.

# The digest of all that the preprocessor makes of the source, for when no list of names can show what it looks for.
sb_preprocessed() {
    sb_preprocess 2>/dev/null | sb_without_folders | sha256sum
}

# sb_spread ARCHS COMMAND... runs an nvcc, with a thread for each arch as far as cores and memory are to spare.
# The bytes stay the same. Each compile holds its threads in a file, so that a burst of them does not all take the same.
sb_spread() {
    sb_threads=$1
    shift
    [ "${sb_threads:-0}" -gt 0 ] || { "$@"; return; }
    while read -r sb_name sb_spare sb_rest; do [ "$sb_name" != MemAvailable: ] || break; done </proc/meminfo
    sb_spare=$((${sb_spare:-0} / sb_kilobytes_each))
    [ $sb_spare -le "$sb_most_threads" ] || sb_spare=$sb_most_threads
    set +f
    for sb_name in /matrix/toolchain/scratch/threads.*; do
        { read -r sb_taken <"$sb_name"; } 2>/dev/null && sb_spare=$((sb_spare - sb_taken))
    done
    [ "$sb_threads" -le $sb_spare ] || sb_threads=$sb_spare
    if [ "$sb_threads" -gt 1 ]; then set -- "$@" --threads "$sb_threads"; else sb_threads=1; fi
    echo "$sb_threads" >/matrix/toolchain/scratch/threads.$$
    "$@"
    set -- $?
    rm -f /matrix/toolchain/scratch/threads.$$
    return "$1"
}
