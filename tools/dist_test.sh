#!/usr/bin/env bash
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT RANKS [arguments of mmrs test]" >&2; exit 2; }
exec "$(dirname "$0")/_torchrun.sh" test.py "$3" "$1" "$2" "${@:4}"
