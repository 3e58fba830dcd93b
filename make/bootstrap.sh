#!/bin/sh
# Gets what PyPI cannot supply. Where the system lacks it, this unpacks Debian's or Ubuntu's
# packages under VENV/usr, which needs no root.
#
#   bootstrap.sh venv VENV PYTHON     a virtual environment with pip and uv
#   bootstrap.sh c-libraries VENV     cmocka and, if it can be had, jemalloc
set -eu
venv=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

# A fresh container has no package lists, so this keeps lists of its own.
apt_get() (
    cd "$work"
    apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
)

unpack() {
    command -v apt-get >/dev/null || return 1
    echo "==> Unpacking $* under $venv/usr"
    if [ ! -d "$work/lists" ]; then
        mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
        apt_get update || return 1
    fi
    apt_get download "$@" || return 1
    for package in "$@"; do
        dpkg -x "$work/$package"_*.deb "$venv" || return 1
    done
}

make_venv() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "treering needs Python 3.10 or later. Name one: make SYSTEM_PYTHON=python3.12"
    if "$1" -c 'import ensurepip' 2>/dev/null; then
        "$1" -m venv "$venv"
        set -- -m pip
    else # Debian packages ensurepip apart from Python.
        "$1" -m venv --without-pip "$venv"
        unpack python3-pip-whl || fail "This Python has no pip. Install python3-venv."
        set -- "$venv"/usr/share/python-wheels/pip-*.whl
        set -- "$1/pip"
    fi
    "$venv/bin/python" "$@" install --quiet --disable-pip-version-check 'pip>=23' 'uv>=0.8'
}

has_library() {
    echo 'int main(void) { return 0; }' |
        ${CC:-cc} -x c - -include stdarg.h -include stddef.h -include setjmp.h -include stdint.h \
            -include "$1" "-l$2" -o "$work/probe" 2>/dev/null
}

get_c_libraries() {
    has_library cmocka.h cmocka || unpack libcmocka0 libcmocka-dev ||
        fail "The C tests need cmocka. Install libcmocka-dev (Debian, Ubuntu), libcmocka-devel" \
            "(Fedora, RHEL) or cmocka (Arch, conda-forge), and run make again."
    has_library jemalloc/jemalloc.h jemalloc || unpack libjemalloc2 libjemalloc-dev ||
        echo "jemalloc is not installed, so the tests and benchmarks leave it out." >&2
}

case $1 in
venv) make_venv "$3" ;;
c-libraries) get_c_libraries ;;
esac
