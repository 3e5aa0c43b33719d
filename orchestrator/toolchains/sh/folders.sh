# pip, build, uv, meson-python and mktemp work in folders with random names. Compilers are told to call each /tmp/build.

# Adds to $sb_folders those that a word names, outer ones first. The word may be an option, or a list of paths.
sb_folders=
sb_note_folders() {
    case $1 in *"${TMPDIR:-/tmp}"/?* | */.tmp??????* | */.mesonpy-*) ;; *) return 0 ;; esac
    sb_rest=${1#*/}/ sb_name=
    while [ -n "$sb_rest" ]; do
        sb_part=${sb_rest%%[/:,\"]*}
        sb_rest=${sb_rest#"$sb_part"} sb_name=$sb_name/$sb_part
        case ${sb_name#"${TMPDIR:-/tmp}"/} in
        *[!A-Za-z0-9_./+-]* | tmpxft_*) ;;
        */.tmp?????? | */.mesonpy-????????) sb_add_folder ;;
        pip-*-????????/*/*) ;;
        pip-*-????????/*_????????????????????????????????) sb_add_folder ;;
        */*) ;;
        pip-*-???????? | build-*-???????? | tmp???????? | tmp????????.build-* | tmp.?????????? | .tmp??????) sb_add_folder ;;
        esac
        case $sb_rest in /*) ;; *) sb_name= ;; esac
        sb_rest=${sb_rest#*/}
    done
}

sb_add_folder() {
    case "$sb_folders " in *" $sb_name "*) ;; *) [ ! -d "$sb_name" ] || sb_folders="$sb_folders $sb_name" ;; esac
}

# Copies its input, with the folders renamed in all lines, or in those at a given address of sed.
sb_without_folders() {
    sb_script=
    for sb_name in $sb_folders; do sb_script="${1}s|$sb_name|/tmp/build|g;$sb_script"; done
    LC_ALL=C sed "$sb_script"
}
