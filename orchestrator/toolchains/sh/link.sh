# sb_link COMMAND... runs a command that may link, and does not return.
# CMake links with its build folder in RPATH, and takes that out when it installs. The build-id would still follow
# the folder's random name, so it is made anew from the file with that name left out.
sb_link() {
    case $* in *--build-id=0x*) exec "$@" ;; *-rpath*) ;; *) exec "$@" ;; esac
    sb_folders= sb_previous= sb_output=a.out
    for sb_argument; do
        case $sb_previous in -o) sb_output=$sb_argument ;; *-rpath) sb_note_folders "$sb_argument" ;; esac
        case $sb_argument in *-rpath*) sb_note_folders "$sb_argument" ;; -Xlinker) continue ;; esac
        sb_previous=$sb_argument
    done
    case $sb_folders:$sb_output in :* | *cmTC_*) exec "$@" ;; esac
    "$@" || exit
    set -- $(LC_ALL=C readelf -SW "$sb_output" 2>/dev/null | sed -n 's/.* \.note\.gnu\.build-id  *NOTE //p')
    [ $# -ge 3 ] && command -v sha256sum >/dev/null || exit 0
    # The id follows a header of 16 bytes.
    sb_offset=$((0x$2 + 16)) sb_size=$((0x$3 - 16))
    sb_patch </dev/zero
    sb_sum=$(sb_without_folders <"$sb_output" | sha256sum) sb_bytes=
    while [ ${#sb_sum} -gt 3 ]; do
        sb_byte=$((0x${sb_sum%"${sb_sum#??}"})) sb_sum=${sb_sum#??}
        sb_bytes=$sb_bytes\\$((sb_byte / 64))$((sb_byte / 8 % 8))$((sb_byte % 8))
    done
    printf "$sb_bytes" | sb_patch
    exit 0
}

sb_patch() {
    dd of="$sb_output" bs=1 seek=$sb_offset count=$sb_size conv=notrunc 2>/dev/null
}
