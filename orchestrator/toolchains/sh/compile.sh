# Stands in for a compiler: notes the call, adds what makes it repeatable, and sends it through ccache.
# Reads: $sb_real, the compiler; $sb_mirror, the stub's folder; and the settings that `assist.py` puts above.
# Every variable starts with sb_, since assigning to one that the build exported would change it for the compiler.

# A compiler that another one runs is a step of that one's work.
[ -z "$SAMEBUILD_IN_COMPILER$_NVVM_BRANCH_" ] || exec "$sb_real" "$@"
case $* in */tmpxft_*) exec "$sb_real" "$@" ;; esac

# A wrapper that looks on PATH for the next program of its name must not find this stub again.
sb_path=:$PATH:
case $sb_path in *:"${sb_mirror:-/none}":*)
    sb_path=${sb_path%%:"$sb_mirror":*}:${sb_path#*:"$sb_mirror":}
    sb_path=${sb_path#:}
    sb_outer_path=$PATH PATH=${sb_path%:}
    ;;
esac

# Paths that the build derived from a stub become the real ones, to keep them out of RUNPATH and debug info. CMake
# pads with ':' a RUNPATH that it will look for again when it installs.
case $* in */matrix/toolchain/mirror/*)
    for sb_argument; do
        shift
        while :; do
            case $sb_argument in
            *:) break ;;
            */matrix/toolchain/mirror/[0-9]/*)
                sb_argument=${sb_argument%%/matrix/toolchain/mirror/[0-9]/*}/${sb_argument#*/matrix/toolchain/mirror/[0-9]/}
                ;;
            *) break ;;
            esac
        done
        set -- "$@" "$sb_argument"
    done
    ;;
esac

sb_host= sb_output= sb_source= sb_several= sb_compiles= sb_stops= sb_random= sb_seeded= sb_previous= sb_language=
sb_archs=0 sb_threaded=
for sb_argument in "$PWD" "$@"; do
    sb_note_folders "$sb_argument"
    case $sb_previous in
    -o | --output-file) sb_output=$sb_argument sb_previous= && continue ;;
    -X*=*) ;;
    -include | -imacros | -M[FTQ] | -X*) sb_previous= && continue ;;
    -ccbin | --compiler-bindir) sb_host=$sb_argument ;;
    -x) sb_language=$sb_argument ;;
    -optf | --options-file) sb_argument=@$sb_argument ;;
    esac
    case $sb_argument in
    -c | -dc | -dw | --compile | --device-c | --device-w) sb_compiles=1 ;;
    -E | -M | -MM | '-###' | -dryrun | --dryrun | -fsyntax-only) sb_stops=1 ;;
    -flto* | --coverage | -coverage | -fprofile-arcs | -ftest-coverage) sb_random=1 ;;
    -frandom-seed*) sb_seeded=1 ;;
    -o=* | --output-file=*) sb_output=${sb_argument#*=} ;;
    -ccbin=* | --compiler-bindir=*) sb_host=${sb_argument#*=} ;;
    -o[!-]*.o) sb_output=${sb_argument#-o} ;;
    -x?*) sb_language=${sb_argument#-x} ;;
    -gencode* | --generate-code*) sb_archs=$((sb_archs + 1)) ;;
    -arch=all* | --gpu-architecture=all*) sb_archs=8 ;;
    -t | -t[0-9=]* | --threads*) sb_threaded=1 ;;
    @*)
        [ ! -f "${sb_argument#@}" ] || while read -r sb_line || [ -n "$sb_line" ]; do
            set -f
            for sb_word in $sb_line; do sb_note_folders "$sb_word"; done
        done <"${sb_argument#@}"
        ;;
    -*) ;;
    *.c | *.cc | *.cpp | *.cxx | *.c++ | *.C | *.cu | *.hip | *.maca | *.mu | *.mlu) sb_several=$sb_source sb_source=$sb_argument ;;
    esac
    sb_previous=$sb_argument
done
set -f
[ -n "$sb_output$sb_source" ] || exec "$sb_real" "$@"

# Sets $sb_target to the program that a path leads to, through scripts that do nothing but `exec PATH "$@"`.
# Fails for any other script, and for a launcher: what those run cannot be known from outside.
sb_follow() {
    sb_target=$1
    for sb_hop in 1 2 3 4; do
        [ -f "$sb_target" ] && [ -r "$sb_target" ] && [ ! "$sb_target" -ef "$sb_any_ccache" ] || return 1
        # The shell reads byte by byte, and a binary's first line is long.
        sb_memo=/matrix/toolchain/scratch/binary-${sb_target##*/}
        [ ! "$sb_target" -ef "$sb_memo" ] || return 0
        IFS= read -r sb_line <"$sb_target"
        case $sb_line in '#!'*sh) ;; ?ELF*) ln -sf "$sb_target" "$sb_memo" || : && return ;; *) return 1 ;; esac
        sb_next=
        while read -r sb_line || [ -n "$sb_line" ]; do
            case $sb_next$sb_line in
            "$sb_next" | "$sb_next#"*) ;;
            'exec /'*' "$@"') sb_next=${sb_line#exec } sb_next=${sb_next% *} ;;
            *) return 1 ;;
            esac
        done <"$sb_target"
        sb_target=$sb_next
    done
    return 1
}

# sb_takes OPTION succeeds if the compiler does. It is asked once in a container.
sb_takes() {
    sb_memo=/matrix/toolchain/scratch/takes${1%%=*}-${sb_real##*/}
    { read -r sb_line <"$sb_memo"; } 2>/dev/null && [ "$sb_line" = "$sb_real" ] && return
    case $sb_kind in
    nvcc) "$sb_real" "$1" --version ;;
    *) "$sb_real" -Werror -Wno-unused-command-line-argument "$1" -E -x c /dev/null ;;
    esac >/dev/null 2>&1 </dev/null && echo "$sb_real" >"$sb_memo"
}

# $sb_kind is nvcc for NVIDIA's own, driver for a compiler that may take gcc's options, and empty for anything else.
sb_kind= sb_refusal="${sb_real##*/} is no known compiler"
if sb_follow "$sb_real" || case ${sb_target##*/} in hipcc) ;; *) false ;; esac then
    if sb_is_compiler "${sb_real##*/}" || sb_is_compiler "${sb_target##*/}"; then
        sb_kind=driver sb_refusal=
        export SAMEBUILD_IN_COMPILER=1
        PATH=${sb_outer_path:-$PATH}
    fi
    case $sb_target in */nvcc)
        sb_name=$sb_target
        [ ! -L "$sb_name" ] || sb_name=$(readlink -f "$sb_name")
        [ ! -f "$sb_name.profile" ] || sb_kind=nvcc
        ;;
    esac
elif [ -n "$sb_compiles" ]; then
    # The compiler behind it is counted, if it is called through a stub.
    sb_refusal=
    IFS= read -r sb_line <"$sb_real"
    case $BASH_ENV$sb_line in '#!'*[/\ ]bash)
        if grep -qw exec "$sb_real" && ! grep -w exec "$sb_real" | grep -qvE '^[[:space:]]*(#|exec +["$/][^<>]*$)'; then
            export BASH_ENV=/matrix/toolchain/exec
        fi
        ;;
    esac
fi 2>/dev/null

sb_probe=
case $PWD/:${sb_source##*/}$sb_output in
# CMake's probes take up to a second of every build, so they are cached too.
*:CMakeCUDACompilerABI.cu*/cmTC_*) sb_probe=abi ;;
*/CompilerIdCUDA/:CMakeCUDACompilerId.cu | */CompilerIdC/:CMakeCCompilerId.c | */CompilerIdCXX/:CMakeCXXCompilerId.cpp)
    sb_probe=id sb_compiles=1
    ;;
*/CMakeFiles/*:* | */meson-private/* | *conftest* | *cmTC_*) sb_ccache= ;;
*)
    sb_log "$sb_real" $$
    # An nvcc that is older than NVCC_CCBIN passes over it.
    if [ "$sb_kind" = nvcc ] && [ -z "$sb_host" ] && [ -n "$NVCC_CCBIN" ]; then
        case $("$sb_real" --dryrun -E -x cu /dev/null 2>&1 | grep -e ' -E ' | tr -d '"') in *" $NVCC_CCBIN "*) sb_host=$NVCC_CCBIN ;; esac
    fi
    case $sb_kind:$sb_host in nvcc:?*) [ -d "$sb_host" ] || sb_log "$sb_host" $$ ;; esac
    ;;
esac
[ -n "$sb_kind$sb_refusal" ] || [ -z "$sb_compiles" ] || exec "$sb_real" "$@"

# $sb_mapped is set if the object will not hold the names of the random folders.
sb_mapped=
if [ -n "$sb_pin" ] && [ "$sb_kind" = nvcc ]; then
    # The build may have set these anew.
    case $NVCC_PREPEND_FLAGS in *nvcc-host*) ;; *) export NVCC_PREPEND_FLAGS="$sb_nvcc_flag $NVCC_PREPEND_FLAGS" ;; esac
    case $CUDAFE_FLAGS in *nvcc-seed*) ;; *) export CUDAFE_FLAGS="$sb_cudafe_flag $CUDAFE_FLAGS" ;; esac
    export SAMEBUILD_FOLDERS="$sb_folders"
    sb_fatbin_flag='-Xfatbin=`/matrix/toolchain/nvcc-fatbin`'
    case $sb_stops:" $* $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS " in
    # sccache asks for the steps, and runs them without the shell that a hook needs.
    1:*) ;;
    *' -G '* | *' --device-debug '*) NVCC_PREPEND_FLAGS="$sb_fatbin_flag $NVCC_PREPEND_FLAGS" ;;
    *' -lineinfo '* | *' --generate-line-info '*)
        sb_mapped=1
        [ -z "$sb_folders" ] || NVCC_PREPEND_FLAGS="$sb_fatbin_flag $NVCC_PREPEND_FLAGS"
        ;;
    *) sb_mapped=1 ;;
    esac
    case "$sb_threaded$sb_stops$sb_probe $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS" in [!\ ]* | *' -t'* | *--threads*) sb_archs=0 ;; esac
    [ $sb_archs -gt 1 ] && [ -n "$sb_compiles" ] && sb_takes --threads=2 || sb_archs=0
else
    sb_archs=0
fi
if [ -n "$sb_pin" ] && [ "$sb_kind" = driver ] && [ -n "$sb_source" ]; then
    sb_seed=$PWD/$sb_output$sb_source
    if [ -n "$sb_folders" ] && sb_takes -ffile-prefix-map=/a=/b; then
        sb_mapped=1 sb_maps=
        for sb_name in $sb_folders; do sb_maps="$sb_maps -ffile-prefix-map=$sb_name=/tmp/build"; done
        sb_seed=${sb_output##*/}${sb_source##*/}
        # clang makes the id of a GPU source from its path and the command.
        case $sb_several${sb_language:-${sb_source##*.}} in cu | cuda | hip)
            sb_takes -cuid=a && sb_name=$(echo "$PWD $*" | sb_without_folders | cksum) && sb_maps="$sb_maps -cuid=${sb_name%% *}"
            ;;
        esac
        set -- $sb_maps "$@"
    fi
    if [ -n "$sb_random" ] && [ -z "$sb_seeded" ] && sb_takes -frandom-seed=a; then
        set -- "-frandom-seed=$sb_seed" "$@"
    fi
fi

if [ -n "$sb_source" ] && [ -z "$sb_stops" ] && [ "${CCACHE_DISABLE:-samebuild}" = samebuild ] && [ -w "$sb_ccache" ]; then
    [ -n "$sb_ccache_program" ] || sb_refusal="the image has no ccache 3.7 or newer"
    [ -n "$sb_compiles" ] || sb_refusal="the command makes no object file"
    [ -n "$sb_refusal" ] || . /matrix/toolchain/cache
    sb_count "uncached $sb_refusal"
fi
[ -z "$sb_pin" ] || [ -n "$sb_compiles" ] || sb_link "$sb_real" "$@"
[ $sb_archs -gt 0 ] || exec "$sb_real" "$@"
sb_spread $sb_archs "$sb_real" "$@"
exit
