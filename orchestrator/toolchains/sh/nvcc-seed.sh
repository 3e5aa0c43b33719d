# Runs before nvcc's front end, in the way that `nvcc-hooks.sh` explains.

# nvcc is the nearest ancestor that is not a shell.
sb_pid=$PPID
while read -r sb_pid sb_name sb_state sb_parent sb_rest <"/proc/$sb_pid/stat" || exit 0; do
    case $sb_name in *'sh)') sb_pid=$sb_parent ;; *) break ;; esac
done
sb_read_step
sb_input=${sb_step%.ii\"*}.ii
sb_input=${sb_input##*\"}

# Names in an anonymous namespace hold a checksum of the source's path.
sb_source=${sb_step#*--orig_src_path_name \"} sb_source=${sb_source%%\"*} sb_folders=$SAMEBUILD_FOLDERS
sb_note_folders "$PWD"
sb_note_folders "$sb_source"
if [ -n "$sb_folders" ]; then
    case $sb_source in *[!A-Za-z0-9_./+-]*) ;; *) printf ' --orig_src_path_name %s' "$(echo "$sb_source" | sb_without_folders)" ;; esac
    # Line info holds each file's path and time. Under its new name a file has no time.
    case $sb_step in *' -generate-line-info '*)
        LC_ALL=C sed "s|^\(# [0-9]* \"\)\([^/<]\)|\1$PWD/\2|" "$sb_input" | sb_without_folders '/^# [0-9]/' >"$sb_input.new" &&
            mv "$sb_input.new" "$sb_input"
        ;;
    esac
fi

# One step names the module, and the others read that name.
case $sb_step in *--gen_module_id_file*) ;; *) exit 0 ;; esac
[ -n "$SAMEBUILD_IN_COMPILER" ] || { sb_log "$_HERE_/nvcc" "$sb_pid" && sb_count_unseen nvcc; }

# A file with no external symbol gets names made from the process id, unless there is a seed. The seed must differ
# between objects, or such a file compiled twice would not link. So it is made from the output's name and from the
# code, which has all that macros and headers did to it, and no comment, spacing or flag that changes nothing.
case $sb_step in *--frandom-seed*) exit 0 ;; esac
case $("$_HERE_/nvcc" --help) in *--frandom-seed*) ;; *) exit 0 ;; esac
sb_output=$(tr '\0' '\n' <"/proc/$sb_pid/cmdline" | sed -n '/^-o$/{n;p;}; /^--output-file$/{n;p;}; s/^-o=//p; s/^--output-file=//p')
sb_note_folders "$sb_output"
sb_sum=$({ echo "$PWD/$sb_output" | sb_without_folders; LC_ALL=C grep -av '^#' "$sb_input"; } | tr -d ' \t\n' | cksum) &&
    echo " --frandom-seed ${sb_sum%% *}"
