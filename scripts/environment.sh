# shellcheck shell=sh
# Sourced by the other scripts. `install_into_venv LOCK` brings .venv up to date with that lock file.

install_into_venv() {
    if [ ! -x .venv/bin/python ]; then
        "$(find_python)" -m venv .venv
    fi
    stamp=".venv/installed-$(cat "$1" pyproject.toml | cksum | cut -d ' ' -f 1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing into .venv; this takes a minute, once." >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --requirement "$1" --editable .
        # pip compiles only what it copies, and where Python may not save bytecode every start would compile again.
        .venv/bin/python -m compileall -q reconciler
        touch "$stamp"
    fi
}

find_python() {
    for python in "${PYTHON:-python3}" python3.11 python3.12 python3.13 python3.14; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Python 3.11 or later is needed; put it on PATH, or name it in PYTHON." >&2
    exit 1
}
