# Runs before nvcc packs cubins that have debug or line info, in the way that `nvcc-hooks.sh` explains.

# With -G, ptxas notes the name of its input in a cubin. Zeros of the same length take the place of the process id.
tr '\0"' '\n\n' <"/proc/$PPID/cmdline" | sed -n 's|^--image.*file=\(.*/tmpxft_.*\.cubin\)$|\1|p' |
    while IFS= read -r sb_cubin; do
        sb_name=${sb_cubin##*/tmpxft_}
        LC_ALL=C sed "s/tmpxft_${sb_name%%_*}_/tmpxft_00000000_/g" "$sb_cubin" >"$sb_cubin.new" &&
            [ "$(wc -c <"$sb_cubin")" = "$(wc -c <"$sb_cubin.new")" ] && cat "$sb_cubin.new" >"$sb_cubin"
        rm -f "$sb_cubin.new"
    done

# The package is labelled with the source's path. One with a plain label is made beside it, for `nvcc-host.sh`.
sb_read_step
sb_label=${sb_step#*--ident=\"} sb_label=${sb_label%%\"*} sb_folders=$SAMEBUILD_FOLDERS
sb_plain=$(echo "$sb_label" | sb_without_folders)
case $sb_step in *--ident=*--embedded-fatbin=*) [ "$sb_plain" != "$sb_label" ] || exit 0 ;; *) exit 0 ;; esac
sb_step=${sb_step%%--ident=*}--ident=\"$sb_plain\"${sb_step#*--ident=\"*\"}
sh -c "$(printf %s "$sb_step" | sed 's|`[^`]*`||g; s|\(--embedded-fatbin="[^"]*\)"|\1.plain"|')" >/dev/null 2>&1
