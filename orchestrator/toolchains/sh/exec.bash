# BASH_ENV for a wrapper that ends in `exec COMPILER ...`. That call goes through a stub, even by an absolute path.
unset BASH_ENV
exec() {
    builtin exec /matrix/toolchain/launcher "$@"
}
