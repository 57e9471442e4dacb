"""Time and check training on a GPU, in stages that each leave their result at once.

    python benchmarks/gpu_checks.py OUT_DIR [--data DATASET] [--ultralytics OTHER_ENV/bin/python]

Each stage is a process with a time limit, and nothing runs beside it. Its figures, or its failure,
go into OUT_DIR/results.jsonl, and its output into OUT_DIR/STAGE.log. The same command then goes on
with the stages that have no result, on this machine or another. `gpu_stages.py` has the stages.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# Each stage's limit in seconds, with those that decide the most first.
LIMITS = {
    "machine": 40,
    "graphed": 90,
    "ultralytics": 100,
    "stock_mmyolo": 90,
    "eager": 80,
    "bare_network": 70,
    "loader": 50,
    "agreement": 90,
    "three_at_once": 120,
    "fused_regions": 300,
    "bare_float16": 70,
    "memory": 120,
    "scm_yolo_crowded": 150,
    "commands": 240,
}
TARGETS = {"stock_mmyolo": "5x", "ultralytics": "2x"}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("out", type=Path)
    add("--data", type=os.path.abspath, help="default: generated scenes")
    add("--ultralytics", metavar="PYTHON", help="of an environment that has it; default: this one")
    add("--seconds", type=float, default=570, help="start no stage that might run past this")
    add("--only", nargs="+", choices=LIMITS, help="run these, whether or not they have a result")
    add("--imgsz", type=int, help="default: each config's own")
    add("--timed", type=float, default=8, metavar="SECONDS", help="the length of each timing")
    add("--patience", type=float, default=1, metavar="FACTOR", help="multiplies each time limit")
    return parser.parse_args()


def read_results(path):
    """The latest result of each stage. A line that a kill cut short is none."""
    results = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(ValueError):
            result = json.loads(line)
            results[result["stage"]] = result
    return results


def run_stage(name, limit, args):
    log, figures = args.out / f"{name}.log", args.out / f"{name}.figures"
    figures.unlink(missing_ok=True)
    job = {key: vars(args)[key] for key in ("data", "ultralytics", "imgsz", "timed")}
    job |= {"stage": name, "figures": str(figures.absolute())}
    command = [sys.executable, Path(__file__).with_name("gpu_stages.py"), json.dumps(job)]
    started = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        status = "failed" if process.wait(limit) else "done"
    except subprocess.TimeoutExpired:
        status = "timed out"
    finally:
        with suppress(ProcessLookupError):  # with its loader's workers
            os.killpg(process.pid, signal.SIGKILL)
    result = {"stage": name, "status": status, "seconds": round(time.monotonic() - started, 1)}
    # A stage writes each figure as it comes, so one that fails later still leaves them.
    result |= read_results(figures).get(name, {})
    figures.unlink(missing_ok=True)
    return result if status == "done" else result | {"log": log.read_text(errors="replace")[-3000:]}


def ratios(results):
    """The graphed step against the others that were timed on its card, at its size."""
    ours = results.get("graphed", {})
    for name, theirs in results.items():
        is_alike = all(theirs.get(key) == ours.get(key) for key in ("device", "imgsz", "data"))
        if name != "graphed" and is_alike and "images_per_s" in ours.keys() & theirs.keys():
            target = f" (target {TARGETS[name]})" if name in TARGETS else ""
            yield f"graphed is {ours['images_per_s'] / theirs['images_per_s']:.2f}x {name}{target}"


def main():
    args, started = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "results.jsonl"
    for name in args.only or [name for name in LIMITS if name not in read_results(path)]:
        limit = LIMITS[name] * args.patience
        if time.monotonic() - started + limit <= args.seconds:
            line = json.dumps(run_stage(name, limit, args))
            with path.open("a") as file:
                file.write(f"\n{line}")
            print(line, flush=True)
    results = read_results(path)
    failed = [name for name, result in results.items() if result["status"] != "done"]
    left = [name for name in LIMITS if name not in results]
    print(*ratios(results), sep="\n")
    print(f"Failed: {', '.join(failed) or 'none'}. Left to run: {', '.join(left) or 'none'}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
