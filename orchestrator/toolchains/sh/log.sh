# sb_log COMPILER PID notes a call for `observe.py`. A wrapper that waits for the process is noted with it. One that
# called `exec` is gone, but the variable that names it was inherited.
sb_log() {
    case $PWD in */CMakeFiles/* | */meson-private*) return 0 ;; esac
    sb_lines="ran $1"
    sb_caller=
    { read -r sb_rest <"/proc/$2/stat" && sb_rest=${sb_rest##*) ? } && read -r sb_caller <"/proc/${sb_rest%% *}/cmdline"; } 2>/dev/null
    case $sb_caller in sh-c* | /bin/sh-c*) ;; *sh*-[co]* | *python*-[co]* | *perl*-[co]*)
        sb_caller=$(tr '\0' '\n' <"/proc/${sb_rest%% *}/cmdline" | {
            read -r sb_interpreter && IFS= read -r sb_script || exit
            case ${sb_interpreter##*/} in sh | ?sh | ??sh | python* | perl*) ;; *) exit ;; esac
            case $sb_script in -*) exit ;; /*) ;; *) sb_script=$PWD/$sb_script ;; esac
            [ -f "$sb_script" ] && grep -qE '^[^-].*\.(c|cc|cpp|cxx|C|cu|hip|o)$' && printf '\nwraps %s\t%s' "$sb_script" "$1"
        })
        sb_lines=$sb_lines$sb_caller
        ;;
    esac
    for sb_named in "$CC" "$CXX" "$CUDACXX" "$CUDAHOSTCXX" "$HIPCXX" "$NVCC" "$PYTORCH_NVCC"; do
        case $sb_named in
        '' | /matrix/toolchain/pytorch-nvcc) continue ;;
        /*) ;;
        */*) [ ! -f "$sb_named" ] || sb_named=$PWD/$sb_named ;;
        esac
        sb_lines="$sb_lines
named $sb_named"
    done
    { printf '%s\n' "$sb_lines" >>/matrix/toolchain/calls; } 2>/dev/null
    return 0
}

# sb_count OUTCOME notes what became of one object or probe: hit, miss, or uncached and the reason.
sb_count() {
    { printf '%s %s\n' "${sb_probe:-object}" "$1" >>/matrix/toolchain/objects; } 2>/dev/null
    return 0
}

# For a compile that was seen only from inside.
sb_count_unseen() {
    case $PWD/ in */CMakeFiles/* | */meson-private/*) return 0 ;; esac
    [ "$CCACHE_DISABLE" != samebuild ] || sb_count "uncached $1 was called by its absolute path"
}
