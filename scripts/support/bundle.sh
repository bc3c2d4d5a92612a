#!/usr/bin/env bash
# bundle.sh OUTPUT ARCHIVE...: one static library in which only the public names are global, so that
# no inner name can clash with a host's.
set -euo pipefail
output=$1 object=${1%.a}.o
shift
ld --relocatable -o "$object" --whole-archive "$@"
objcopy --localize-hidden "$object"
rm -f "$output"
ar rcs "$output" "$object"
