# Runs before nvcc's host compiler, in the way that `nvcc-hooks.sh` explains.
sb_read_step

sb_maps= sb_folders=$SAMEBUILD_FOLDERS
set -f
for sb_word in "$PWD" $sb_step; do sb_note_folders "$sb_word"; done
if [ -n "$sb_folders" ] && sh -c "${sb_step%% *} -Werror -ffile-prefix-map=/a=/b -E -x c /dev/null" >/dev/null 2>&1; then
    for sb_name in $sb_folders; do sb_maps="$sb_maps -ffile-prefix-map=$sb_name=/tmp/build"; done
    printf %s "$sb_maps"
fi

# The input of the last step is named after nvcc's process id, and the name ends up in symbols and debug info. So
# that step is run here, on copies with plain names, and the original is left with nothing to do.
case $sb_step in
*' -c -x c++ '*/tmpxft_*'.cudafe1.cpp" -o "'*) sb_input=${sb_step%'" -o "'*} sb_input=${sb_input##*\"} ;;
*' -c -x c++ '*'-DREGISTERLINKBINARYFILE="\"'/*/tmpxft_*)
    case $sb_step in *' -g'* | *'"-g'*) ;; *) exit 0 ;; esac
    sb_input=${sb_step#*'-DREGISTERLINKBINARYFILE="\"'} sb_input=${sb_input%%\\*}
    ;;
*) exit 0 ;;
esac
case $sb_input in *[!A-Za-z0-9_./+-]*/tmpxft_*) exit 0 ;; /*/tmpxft_*) ;; *) exit 0 ;; esac
sb_temporary=${sb_input%/tmpxft_*}
sb_folder=${sb_input%%-"${sb_input##*/tmpxft_????????_????????-}"}.$$
sb_prefix='tmpxft_[0-9a-f]\{8\}_[0-9a-f]\{8\}-[0-9]*_'

sb_copy() {
    [ ! -f "$sb_temporary/$1.plain" ] || mv "$sb_temporary/$1.plain" "$sb_temporary/$1"
    LC_ALL=C sed "/tmpxft_/{s|$sb_temporary/$sb_prefix||g;s|$sb_prefix||g;}" "$sb_temporary/$1" \
        >"$sb_folder/${1#tmpxft_*_*-*_}" || return
    LC_ALL=C sed -n 's|^#include "\(.*/\)\{0,1\}\(tmpxft_.*\)"$|\2|p' "$sb_temporary/$1" | while IFS= read -r sb_included; do
        sb_copy "$sb_included" || exit
    done
}

mkdir "$sb_folder" || exit 0
case $sb_input in *.reg.c)
    sb_fatbin=${sb_step#*'-DFATBINFILE="\"'} sb_fatbin=${sb_fatbin%%\\*}
    sb_copy "${sb_fatbin##*/}"
    ;;
esac
if sb_copy "${sb_input##*/}"; then
    # The output keeps its name, which the later steps know.
    sb_command=$(printf '%s\n' "${sb_step%' -o "'*}" |
        LC_ALL=C sed "s|\`/matrix/toolchain/nvcc-host\`||g;s|$sb_temporary/$sb_prefix|$sb_folder/|g")
    sb_command="$sb_command$sb_maps -fdebug-prefix-map=$sb_folder=/tmp/nvcc -o \"${sb_step##*' -o "'}"
    if sh -c "$sb_command" >"$sb_folder/.said" 2>&1; then
        cat "$sb_folder/.said" >&2
        case $sb_input in *.cpp) : >"$sb_input" ;; esac
        # Even then gcc would write its side files again, so it is told to run `true` in place of its passes.
        sh -c "$sb_command '-###' -wrapper true" >/dev/null 2>&1 && printf ' -wrapper true'
        echo ' -fsyntax-only -w'
    fi
fi
rm -rf "$sb_folder"
