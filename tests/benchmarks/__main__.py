"""Measure the queue against its peers, its releases and raw Redis calls."""

import argparse
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import psutil

from . import peers, report
from .chart import chart
from .results import Results, quantity
from .rig import ROOT, open_rig
from .slowlog import longest_script
from .trials import TRIALS, matches, rounds_of

PAGE = ROOT / "docs/reference/performance.md"


def main():
    arguments = parse_arguments()
    # Children run in sessions of their own, so we must live long enough to end them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    path = arguments.results
    is_partial = arguments.only or arguments.resume or arguments.no_run
    results = Results.load(path) if is_partial and path.exists() else Results()
    trials = [] if arguments.no_run else arguments.only or list(TRIALS)
    for trial in trials:
        results.failed.pop(trial, None)
        if not arguments.resume:
            results.trials.pop(trial, None)
    if order := schedule(trials, arguments.rounds, results):
        began = time.monotonic()
        with open_rig(arguments.quick) as rig:
            results.conditions = report.conditions(rig.redis.info()["redis_version"])
            for trial in order:
                if trial not in results.failed:
                    run(rig, trial, results)
                    results.save(path)
        say(f"The run took {time.monotonic() - began:.0f} s. The results are in {path}.")
    print(f"{report.tables(results)}\n\n{results.conditions}")
    if arguments.write:
        text = f"{report.published(results)}\n\n{results.conditions}"
        PAGE.write_text(report.splice(PAGE.read_text("utf-8"), text), "utf-8")
        PAGE.with_suffix(".svg").write_text(chart(results), "utf-8")
    if arguments.quick:
        say("These are smoke sizes: the figures mean little.")
    if failed := results.failed.keys() & trials:
        sys.exit(f"Trials that failed: {', '.join(sorted(failed))}")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks", description=__doc__, epilog=f"Trials: {' '.join(TRIALS)}"
    )
    add = parser.add_argument
    add(
        "--only",
        type=select,
        metavar="NAME[,NAME]",
        help="run these trials, groups (drain.sync) or patterns ('feature.*.ours'), "
        "and keep the saved results of the others",
    )
    add("--rounds", type=int, metavar="N", help="default: 1 to 15 by trial, or 1 with --quick")
    add("--quick", action="store_true", help="tiny sizes, to see that all works")
    add("--results", type=Path, metavar="FILE", help="default: build/benchmark.json")
    add("--resume", action="store_true", help="run only the rounds that the saved results lack")
    add("--no-run", action="store_true", help="report the saved results")
    add("--write", action="store_true", help="rewrite the docs' tables and chart")
    arguments = parser.parse_args()
    if arguments.quick and arguments.rounds is None:
        arguments.rounds = 1
    if not arguments.results:
        name = "benchmark-quick.json" if arguments.quick else "benchmark.json"
        arguments.results = ROOT / "build" / name
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.write and arguments.quick:
        parser.error("--write publishes figures at full size: drop --quick")
    if arguments.write and not report.MARKED.search(PAGE.read_text("utf-8")):
        parser.error(f"{PAGE} has lost its markers: put back {report.BEGIN} and {report.END}")
    if (
        arguments.no_run or (arguments.write and arguments.only)
    ) and not arguments.results.exists():
        parser.error(f"there are no results in {arguments.results}: run all the trials first")
    if not arguments.no_run and not shutil.which("redis-server"):
        parser.error("redis-server is not on PATH: install it")
    if not arguments.no_run and (missing := peers.missing()):
        parser.error(f"{missing[0]} is not installed: pip install -r {peers.REQUIREMENTS}")
    return arguments


def select(text):
    patterns = [name.strip().lower() for name in text.split(",")]
    for pattern in patterns:
        if not any(matches(trial, pattern) for trial in TRIALS):
            raise argparse.ArgumentTypeError(f"no trial is named {pattern!r}: --help lists them")
    return [trial for trial in TRIALS if any(matches(trial, pattern) for pattern in patterns)]


def schedule(trials, rounds, results):
    """Every other round runs backwards, so that a machine that drifts favours nobody."""
    wanted = {trial: (rounds or rounds_of(trial)) - len(results.rounds(trial)) for trial in trials}
    repeated = [trial for trial in trials if wanted[trial] > 1]
    order = [
        trial
        for n in range(max(wanted.values(), default=0))
        for trial in repeated[:: -1 if n % 2 else 1]
        if n < wanted[trial]
    ]
    return order + [trial for trial in trials if wanted[trial] == 1]


def run(rig, trial, results):
    began, stolen = time.monotonic(), stolen_seconds()
    rig.reset()
    try:
        figures = TRIALS[trial](rig)
    except Exception as error:  # One trial must not cost the rest of a long run.
        results.failed[trial] = str(error)
        say(f"{trial} failed: {traceback.format_exc(-1)}")
        say(rig.log.read_text(errors="replace")[-3000:])
        return
    if not trial.endswith((".release", ".latest")):
        figures |= longest_script(rig)
    figures["stolen_ms"] = (stolen_seconds() - stolen) * 1000
    results.trials.setdefault(trial, []).append(figures)
    shown = ", ".join(f"{name} {quantity(value, name)}" for name, value in figures.items())
    say(f"{trial:<26}{time.monotonic() - began:5.1f} s  {shown}")


def stolen_seconds():
    """For how long the host of this virtual machine has kept its cores waiting."""
    return getattr(psutil.cpu_times(), "steal", 0)


def say(line):
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
