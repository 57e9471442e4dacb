#!/usr/bin/env bash
# Takes OpenMMLab's GPUS, GPUS_PER_NODE, CPUS_PER_TASK, SRUN_ARGS and PORT from the environment.
set -euo pipefail
[ $# -ge 4 ] || {
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [arguments of mmrs train]" >&2
    exit 2
}
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
read -ra srun_args <<<"${SRUN_ARGS:-}"
# srun refuses --cpus-per-task beside --cpus-per-gpu.
[[ ${SRUN_ARGS:-} == *--cpus-per-* ]] || srun_args+=("--cpus-per-task=${CPUS_PER_TASK:-8}")
export MASTER_PORT=${PORT:-29500}

exec srun --partition="$1" --job-name="$2" --gres="gpu:$per_node" --ntasks="$gpus" \
    --ntasks-per-node="$per_node" --kill-on-bad-exit=1 \
    "${srun_args[@]}" "${PYTHON:-python3}" -u "$(dirname "$0")/train.py" "$3" \
    --work-dir="$4" "${@:5}" --launcher=slurm
