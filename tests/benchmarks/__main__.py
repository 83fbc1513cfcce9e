"""Measure the queue against its peers and against raw Redis calls."""

import argparse
import shutil
import signal
import sys
import time

import psutil
import redis

from . import report
from .chart import chart
from .results import Results, quantity
from .rig import ROOT, TrialError, open_rig
from .trials import EACH_ROUND, ONCE, THRICE_A_ROUND

PAGE = ROOT / "docs" / "performance.md"
TRIALS = EACH_ROUND | ONCE


def main():
    arguments = parse_arguments()
    # Children run in sessions of their own, so we must live long enough to end them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    began = time.monotonic()
    with open_rig(arguments.quick) as rig:
        results, failed = run(rig, schedule(arguments.only, arguments.rounds))
        conditions = report.conditions(rig.redis.info()["redis_version"], arguments.rounds)
    text = f"{report.tables(results)}\n\n{conditions}"
    print(text)
    if arguments.write:
        PAGE.write_text(report.splice(PAGE.read_text("utf-8"), text), "utf-8")
        PAGE.with_suffix(".svg").write_text(chart(results), "utf-8")
    say(f"The run took {time.monotonic() - began:.0f} s.")
    if arguments.quick:
        say("These are smoke sizes: the figures mean little.")
    if failed:
        sys.exit(f"Trials that failed: {', '.join(sorted(failed))}")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks", description=__doc__, epilog=f"Trials: {' '.join(TRIALS)}"
    )
    parser.add_argument(
        "--only",
        type=select,
        default=list(TRIALS),
        metavar="NAME[,NAME]",
        help="trials, or groups of them by the part before the dot",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 3, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that all works")
    parser.add_argument("--write", action="store_true", help="rewrite the docs' tables and chart")
    arguments = parser.parse_args()
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else 3
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.write and (arguments.quick or arguments.only != list(TRIALS)):
        parser.error("--write publishes a whole run at full size: drop --quick and --only")
    if arguments.write and not report.MARKED.search(PAGE.read_text("utf-8")):
        parser.error(f"{PAGE} has lost its markers: put back {report.BEGIN} and {report.END}")
    if not shutil.which("redis-server"):
        parser.error("redis-server is not on PATH: install it")
    return arguments


def select(text):
    wanted = {name.strip().lower() for name in text.split(",")}
    names = {trial: {trial, trial.partition(".")[0]} for trial in TRIALS}
    if unknown := wanted.difference(*names.values()):
        raise argparse.ArgumentTypeError(f"no trial is named {min(unknown)!r}: --help lists them")
    return [trial for trial in TRIALS if names[trial] & wanted]


def schedule(trials, rounds):
    """Every other round runs backwards, so that a machine that drifts favours nobody."""
    repeated = [trial for trial in trials if trial in EACH_ROUND]
    repeated += [trial for trial in trials if trial in THRICE_A_ROUND] * 2
    order = [trial for n in range(rounds) for trial in repeated[:: -1 if n % 2 else 1]]
    return order + [trial for trial in trials if trial in ONCE]


def run(rig, order):
    results, failed = Results(), set()
    scripts = []
    for trial in order:
        if trial in failed:
            continue
        results.attempted.add(trial)
        rig.reset()
        began = time.monotonic()
        try:
            figures = TRIALS[trial](rig)
        except (TrialError, psutil.Error, redis.RedisError) as error:
            failed.add(trial)
            say(f"{trial} failed: {error}\n{rig.log.read_text(errors='replace')[-3000:]}")
            continue
        results.add(trial, figures)
        if longest := rig.longest_script_ms():
            scripts.append(longest)
            figures = figures | {"script_ms": longest}
        shown = ", ".join(f"{name} {quantity(value, name)}" for name, value in figures.items())
        say(f"{trial:<20}{time.monotonic() - began:5.1f} s  {shown}")
    if scripts:
        results.attempted.add("scripts")
        results.add("scripts", {"ms": max(scripts)})
    return results, failed


def say(line):
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
