# Puts a stub in front of each compiler on PATH. Prints "@@ mirror MIRROR:FOLDER" for each folder that has any.
# Builds find a toolkit through `dirname $(which nvcc)/..`, so a stub lies in a mirror, made of links, of its prefix.
# Reads: $ccache, the program's path or nothing; $cache, non-empty if it is ours to drive; $pin, non-empty
# to make builds repeatable.
home=/matrix/toolchain
source=$PWD number=0 visited=

# Sets $role to the script that stands in for a program, or fails if none does.
role() {
    if sb_is_compiler "$1"; then
        role=compile
        [ ! "$1" -ef "$ccache" ]
        return
    fi
    case $1 in
    as) role=assemble ;;
    ld) role=linker && [ -n "$pin" ] ;;
    ccache | sccache) role=launch && [ -n "$cache" ] ;;
    ar | ranlib) role=archive && [ -n "$pin" ] ;;
    *) return 1 ;;
    esac
}

mirror() {
    folder=$1
    mirror=$home/mirror/$number$folder
    made=
    set --
    cd "$folder" || return
    for name in *; do
        case $name in
        *cc | *cc-* | *++* | clang | clang-[0-9]* | amdclang* | as | ar | ranlib | ccache | sccache) ;;
        mx* | maca* | musa* | ix* | cn* | bisheng | ccec) case $folder in /usr/bin | /bin) continue ;; esac ;;
        cuda* | cuobjdump | compute-sanitizer | nv* | __nvcc* | ptxas | fatbinary | bin2c | crt | ncu | nsys) ;;
        hip* | roc* | clang-offload-* | llvm-ar | llvm-ranlib | llvm-config | ld | ld.lld | nm | obj* | strip) ;;
        # Each link takes time in every entry, and the system's folder is large.
        clang* | llvm-* | lld* | ld.*) case $folder in /usr/bin | /bin) continue ;; esac ;;
        *) continue ;;
        esac
        file=$folder/$name
        if role "$name" && [ -f "$file" ] && [ -x "$file" ]; then
            [ -n "$made" ] || mkdir -p "$mirror" || return
            made=1
            printf "#!/bin/sh\nset +eu\nsb_real='%s' sb_mirror='%s'\n. %s\n" "$file" "$mirror" $home/$role >"$mirror/$name"
        else
            set -- "$@" "$file"
        fi
    done
    [ -n "$made" ] || return 0
    chmod +x "$mirror"/*
    # A ccache that the build drives knows a compiler by its time.
    [ -z "$ccache" ] || [ -n "$cache" ] || for file in "$mirror"/*; do touch -r "${file##*/}" "$file"; done
    [ $# = 0 ] || ln -s "$@" "$mirror"
    set --
    for file in "${folder%/*}"/*; do [ "$file" = "$folder" ] || set -- "$@" "$file"; done
    [ $# = 0 ] || ln -s "$@" "${mirror%/*}"
    number=$((number + 1))
    echo "@@ mirror $mirror:$folder"
}

rest=$PATH:
while [ -n "$rest" ] && [ $number -lt 10 ]; do
    folder=${rest%%:*} rest=${rest#*:}
    case $folder in "$source" | "$source"/* | /matrix/* | *\'* | */ | */. | */..*) continue ;; /?*) ;; *) continue ;; esac
    [ -d "$folder" ] || continue
    earlier=$visited
    while [ -n "$earlier" ]; do
        [ ! "${earlier%%:*}" -ef "$folder" ] || continue 2
        earlier=${earlier#*:}
    done
    visited=$visited$folder:
    mirror "$folder"
done
