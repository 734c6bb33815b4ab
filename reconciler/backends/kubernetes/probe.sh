#!/bin/sh
# Succeeds if every probe does. Each is a curl configuration, which keeps its secrets off the command line.
for probe in "${0%/*}"/probe-*; do
    status=$(curl -q --silent --globoff --noproxy '*' --output /dev/null --write-out '%{http_code}' --config "$probe") || exit 1
    case $status in
    2??) ;;
    *) exit 1 ;;
    esac
done
