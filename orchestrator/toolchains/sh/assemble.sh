# Stands in for `as`, to learn of a gcc that was called by its absolute path.
if [ -n "$COLLECT_GCC" ] && [ -z "$SAMEBUILD_IN_COMPILER$_NVVM_BRANCH_" ]; then
    case $COLLECT_GCC_OPTIONS in *conftest* | *cmTC_*) ;; *) sb_log "$COLLECT_GCC" $PPID && sb_count_unseen gcc ;; esac
fi
exec "$sb_real" "$@"
