# What ccache runs on a miss, as its compiler. Runs the build's own command, and lists what the object depends on.
# Leaves the command's status and the outcome in SCRATCH.ran. It fails whenever ccache must store nothing.
sb_scratch=$SAMEBUILD_SCRATCH sb_folders=$SAMEBUILD_NUMBERED
# ccache runs its compiler once more when it cannot store the result.
[ ! -s "$sb_scratch.ran" ] || exit 1
. "$sb_scratch.job"

sb_give_up() {
    echo "$1 $2" >"$sb_scratch.ran"
    exit 1
}

sb_spread "$SAMEBUILD_ARCHS" sb_compile >"$sb_scratch.out" 2>"$sb_scratch.err" || sb_give_up $? miss
echo "0 miss" >"$sb_scratch.ran"
if [ "$SAMEBUILD_PROBE" = id ]; then
    tar -cf "$sb_scratch.tar" . || exit
elif [ -z "$SAMEBUILD_PROBE" ]; then
    for sb_name in $sb_folders; do
        ! grep -qF "${sb_name##*/}" "$sb_output" || sb_give_up 0 "uncached the object holds a random folder's name"
    done
fi

sb_search >/dev/null 2>"$sb_scratch.search"
sb_refusal="awk failed"
eval "$(LC_ALL=C SAMEBUILD_FOLDERS=$sb_folders awk -f /matrix/toolchain/lookups -- "$sb_rules" "$sb_scratch".read.*)"
[ -z "$sb_refusal" ] || sb_give_up 0 "uncached $sb_refusal"
[ -z "$sb_opaque" ] || echo "[ \"\$(unset IFS; sb_preprocessed)\" = '$(sb_preprocessed)' ]" >>"$sb_scratch.notes"
exit 0
