#!/bin/sh
# c-libraries.sh PREFIX: finds the C libraries that the tests use. Where the system lacks one, it
# unpacks Debian's or Ubuntu's packages under PREFIX/usr, which needs no root.
set -eu
prefix=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

has() {
    echo 'int main(void) { return 0; }' |
        ${CC:-cc} -x c - -include stdarg.h -include stddef.h -include setjmp.h -include stdint.h \
            -include "$1" "-l$2" -o "$work/probe" 2>/dev/null
}

# A fresh container has no package lists, so this keeps lists of its own.
apt_get() {
    apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" \
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

unpack() {
    command -v apt-get >/dev/null || return 1
    echo "==> Unpacking $* under $prefix/usr"
    cd "$work"
    if [ ! -d lists ]; then
        mkdir -p lists/partial cache/archives/partial
        apt_get update || return 1
    fi
    apt_get download "$@" || return 1
    for package in "$@"; do
        dpkg -x "$package"_*.deb "$prefix" || return 1
    done
}

if ! has cmocka.h cmocka && ! unpack libcmocka0 libcmocka-dev; then
    echo "The C tests need cmocka. Install libcmocka-dev (Debian, Ubuntu), libcmocka-devel" \
        "(Fedora, RHEL) or cmocka (Arch, conda-forge), and run make again." >&2
    exit 1
fi
if ! has jemalloc/jemalloc.h jemalloc && ! unpack libjemalloc2 libjemalloc-dev; then
    echo "jemalloc is not installed, so what uses it is left out of the tests and benchmarks." >&2
fi
