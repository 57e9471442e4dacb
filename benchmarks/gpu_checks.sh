#!/usr/bin/env bash
# The first things to run on a GPU, within ten minutes. Logs go to OUT_DIR.
# usage: gpu_checks.sh DATASET OUT_DIR [ULTRALYTICS_PYTHON]; IMGSZ overrides the input size.
set -uo pipefail
here=$(dirname "$0")
tools=$here/../tools python=${PYTHON:-python3} data=$1 out=$2 size=${IMGSZ:+--imgsz $IMGSZ} status=0
mkdir -p "$out"

check() {
    local run=$out/$1$2
    local where=(--data "$data" --work-dir "$run" $size)
    timeout 140 "$tools/dist_train.sh" "$1" 1 "${where[@]}" "$2" --epochs 1 &&
        timeout 100 "$python" "$tools/train.py" "$1" "${where[@]}" "$2" --epochs 2 --resume &&
        timeout 60 "$python" "$tools/test.py" "$1" "$run/last.pth" "${where[@]}" &&
        timeout 50 "$python" -m mmrs predict "$run/last.pth" "$run/train_batch.png" \
            --out "$run/found.csv" --half --cuda-graphs
}

# Side by side, since each is bound by its host process.
declare -A checks
for each in mhldet_simd:--amp mhldet_plus_simd:--amp mhldet_plus_simd:--no-amp scm_yolo_plus_simd:--amp; do
    check "${each%:*}" "${each#*:}" >"$out/${each/:/}.log" 2>&1 &
    checks[$each]=$!
done
timeout 350 "$python" "$here/gpu_memory.py" ${IMGSZ:-} >"$out/memory.log" 2>&1 &
checks[flat memory]=$!
for each in "${!checks[@]}"; do
    wait "${checks[$each]}" && echo "passed: $each" || { echo "FAILED: $each"; status=1; }
done

timeout $((590 - SECONDS)) "$python" "$here/training_speed.py" "$data" $size --epochs 2 --no-compile \
    --models mhldet_simd scm_yolo_aitod ${3:+--ultralytics "$3"} | tee "$out/speed.txt" || status=1
exit $status
