# Whether a program of this name is a compiler. $sb_vendor_compilers has those from the vendor's file.
sb_is_compiler() {
    case $1 in
    *-ar | *-ar-* | *-nm | *-nm-* | *-ranlib | *-ranlib-* | c89-* | c99-*) return 1 ;;
    cc | c++ | gcc | g++ | clang | clang++ | nvcc | hipcc | amdclang | amdclang++ | dcc | mxcc | mcc) ;;
    gcc-[0-9]* | g++-[0-9]* | clang-[0-9]* | clang++-[0-9]*) ;;
    *-linux-*-gcc | *-linux-*-g++ | *-linux-*-cc | *-linux-*-c++ | *-linux-*-gcc-[0-9]* | *-linux-*-g++-[0-9]*) ;;
    *) case " $sb_vendor_compilers " in *" $1 "*) ;; *) return 1 ;; esac ;;
    esac
}
