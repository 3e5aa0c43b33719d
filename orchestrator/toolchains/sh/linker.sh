# Stands in for `ld`, for a compiler that was called by its absolute path.
[ -z "$SAMEBUILD_IN_COMPILER" ] || exec "$sb_real" "$@"
sb_link "$sb_real" "$@"
