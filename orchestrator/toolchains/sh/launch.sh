# Stands in for `ccache COMPILER ...` and for sccache, and is CMake's compiler launcher. Their own commands go to them.
case $1 in -* | '') exec "$sb_real" "$@" ;; esac
case $1 in *=*) [ -z "$sb_real" ] || exec "$sb_real" "$@" ;; esac
sb_cache=$sb_real
case $1 in
*/*) sb_real=$1 ;;
*) sb_real=$(command -v -- "$1") || sb_real=$1 ;;
esac
# sccache also caches Rust.
case ${sb_real##*/}:${CCACHE_DISABLE:-samebuild} in rustc:samebuild) [ -z "$sb_cache" ] || exec "$sb_cache" "$@" ;; esac
case $sb_real in
/matrix/toolchain/mirror/*) exec "$@" ;;
/*) ;;
*/*) sb_real=$PWD/${sb_real#./} ;;
esac
shift
sb_mirror=
. /matrix/toolchain/compile
