#!/bin/sh
# Installs $SAMEBUILD_PACKAGE into a new virtual environment at $1.
# Vendors' hosts often have an older `python3` than samebuild needs, so it finds a fitting one, or has uv fetch it.
set -eu
venv=$1
rm -rf "$venv"
: "${SAMEBUILD_PACKAGE:?fill it in with what pip installs samebuild from}"

from_this_host() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        # Debian and Ubuntu package `ensurepip` apart, and `venv` fails without it.
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$python" -m venv "$venv"
            return
        fi
    done
    return 1
}

from_uv() {
    if ! uv=$(command -v uv); then
        python3 -m pip install --quiet --upgrade --target "$venv.uv" uv || return
        uv=$venv.uv/bin/uv
    fi
    rm -rf "$venv"
    "$uv" venv --quiet --no-config --seed --python '>=3.11,<3.15' "$venv"
}

if ! from_this_host && ! from_uv; then
    echo "error: samebuild needs Python 3.11 or newer with venv, and none could be fetched." >&2
    echo "Install one on this runner and name it in PYTHON; or install uv or pip, which can fetch one." >&2
    exit 3
fi
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$SAMEBUILD_PACKAGE"
