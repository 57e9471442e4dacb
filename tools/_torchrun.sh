#!/usr/bin/env bash
# _torchrun.sh SCRIPT RANKS [ARGUMENT...], with OpenMMLab's NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
tools=$(dirname "$0")
python=${PYTHON:-python3}
if [ -z "${PYTHON:-}${VIRTUAL_ENV:-}" ] && [ -x "$tools/../.venv/bin/python" ]; then
    python=$tools/../.venv/bin/python
fi

rendezvous=(--nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}"
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}")
if [ "${NNODES:-1}" = 1 ] && [ -z "${PORT:-}" ]; then
    # Any free port, so that runs on one machine do not collide.
    rendezvous=(--standalone --local-addr=127.0.0.1)
fi
exec "$python" "$tools/_torchrun.py" "${rendezvous[@]}" --nproc-per-node="$2" \
    "$tools/$1" "${@:3}" --launcher pytorch
