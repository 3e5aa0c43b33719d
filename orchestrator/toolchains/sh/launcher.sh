# CMake's compiler launcher.
sb_real=
. /matrix/toolchain/launch
