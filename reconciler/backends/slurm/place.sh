#!/bin/sh
# Puts a job's checkout and files where it expects them, and leaves alone what is already so. Called as: FOLDER
set -eu
job=$1

# put_checkout PATH error|skip
put_checkout() {
    [ "$(cat "$1/.git/reconciler-job" 2>/dev/null)" != "$job" ] || return 0
    if [ -n "$(ls -A "$1" 2>/dev/null)" ]; then
        [ "$2" != skip ] || return 0
        printf '%s is in the way of the checkout; remove it, or set if_exists: skip\n' "$1" >&2
        return 1
    fi
    mkdir -p "$1/.git"
    (cd "$1" && tar -xzof -) <"$job/input/checkout"
    printf '%s\n' "$job" >"$1/.git/reconciler-job"
}

# put_file SOURCE PATH
put_file() {
    if [ -L "$1" ]; then
        [ "$(readlink "$1")" != "$(readlink "$2")" ] || return 0
    elif cmp -s "$1" "$2" && { [ ! -x "$1" ] || [ -x "$2" ]; }; then
        return 0
    fi
    mkdir -p "${2%/*}/"
    rm -f "$2"
    cp -PR "$1" "$2"
}

# shellcheck disable=SC1091
. "$job/input/job.sh"
place
