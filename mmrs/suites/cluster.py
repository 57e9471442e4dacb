"""A suite as one Slurm array job, with a run to a task."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from mmrs.errors import UserError
from mmrs.suites.plan import Request, make_plan, trained_variants
from mmrs.suites.running import complete_runs, device_slots, problems_of
from mmrs.suites.suite import Suite, Variant

Say = Callable[[str], None]


def numbered_runs(suites: Sequence[Suite], request: Request) -> list[tuple[Variant, int]]:
    """Each task's variant and seed. The numbers do not depend on how far any run has come."""
    return list(product(trained_variants(suites), request.seeds))


def run_task(
    suites: Sequence[Suite], request: Request, number: int, devices: Sequence[str], say: Say
) -> None:
    """Train and score one run, and write no table."""
    runs = numbered_runs(suites, request)
    if not 0 <= number < len(runs):
        raise UserError(
            f"there are {len(runs)} runs, numbered from 0, so there is no task {number}"
        )
    variant, seed = runs[number]
    entries = make_plan(suites, replace(request, seeds=[seed]), only=variant)
    complete_runs(entries, device_slots(devices)[:1], say)
    if problems := problems_of(entries):
        raise UserError(f"{variant.name}: {problems[0]}")


def submit(
    suites: Sequence[Suite],
    request: Request,
    words: Sequence[str],
    sbatch_options: Sequence[str],
    on_gpu: bool,
    say: Say,
) -> list[str]:
    """Queue the runs that are not done, and return why any other was left out.

    Args:
        words: The arguments of `mmrs benchmark` that give these suites and this request.
    """
    if not shutil.which("sbatch"):
        raise UserError("--slurm needs sbatch, which is not on the PATH")
    entries = make_plan(suites, request)
    pending = {(key, r.seed) for key, entry in entries.items() for r in entry.runs if r.is_pending}
    numbers = [n for n, run in enumerate(numbered_runs(suites, request)) if run in pending]
    if not numbers:
        say("No run is left to train.")
        return problems_of(entries)

    logs = (request.work_dir / "slurm").resolve()
    logs.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", "mmrs", "benchmark", *words])
    sbatch = [
        "sbatch",
        *_defaults(sbatch_options, on_gpu),
        f"--output={str(logs).replace('%', '%%')}/%A_%a.log",
        *sbatch_options,  # of two values for one option, sbatch takes the later
        f"--array={','.join(map(str, numbers))}",
        f'--wrap=exec {command} --task "$SLURM_ARRAY_TASK_ID"',
    ]
    answer = subprocess.run(sbatch, capture_output=True, text=True)
    if answer.returncode:
        raise UserError(f"sbatch refused the job: {answer.stderr.strip()}")
    say(answer.stdout.strip())
    say(f"Runs queued: {len(numbers)}. Their logs go to {logs}. For the table, afterwards:")
    say(f"  {shlex.join(['mmrs', 'benchmark', *words, '--collect'])}")
    return problems_of(entries)


def _defaults(options: Sequence[str], on_gpu: bool) -> list[str]:
    """sbatch refuses two kinds of request for one resource, so ours give way to the user's."""

    def asks(*starts: str, resource: str) -> bool:
        by_task = any(word.startswith("--tres-per") for word in options)
        named = by_task and any(re.search(rf"(^|[=,]){resource}", word) for word in options)
        return named or any(word.startswith(starts) for word in options)

    # Without "append", a task that is requeued would write over its log.
    defaults = ["--job-name=mmrs", "--ntasks=1", "--requeue", "--open-mode=append"]
    if not asks("--cpus-per-", "-c", resource="cpu[=:]"):
        defaults.append("--cpus-per-task=8")
    if on_gpu and not asks("--gpus", "-G", resource="gres[/:]gpu"):
        defaults.append("--gres=gpu:1")
    return defaults
