#!/usr/bin/env bash
# Trains, resumes and tests both papers' models and their + forms, in fp32 and in mixed precision.
# usage: gpu_checks.sh DATASET OUT_DIR [arguments of mmrs train]
set -euo pipefail
tools=$(dirname "$0")/../tools
for config in {mhldet,scm_yolo}{,_plus}_simd; do
    for precision in no-amp amp; do
        where=(--data "$1" --work-dir "$2/$config-$precision")
        "$tools/dist_train.sh" $config 1 "${where[@]}" --$precision --epochs 2 "${@:3}"
        "$tools/train.py" $config "${where[@]}" --$precision --epochs 3 --resume "${@:3}"
        "$tools/test.py" $config "$2/$config-$precision/last.pth" "${where[@]}"
    done
done
