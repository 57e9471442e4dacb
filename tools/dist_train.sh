#!/usr/bin/env bash
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 CONFIG RANKS [arguments of mmrs train]" >&2; exit 2; }
exec "$(dirname "$0")/_torchrun.sh" train.py "$2" "$1" "${@:3}"
