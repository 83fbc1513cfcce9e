"""Run three replicas under seeded faults, and check every guarantee. Exit 1 if one is broken."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, flows
from tests.chaos.figures import figures
from tests.chaos.history import History
from tests.chaos.run import run

EXAMPLES_SHOWN = 5


def main():
    args = parse_arguments()
    for name in [name for name in os.environ if name.upper().startswith(("WORKQUEUE_", "OTEL_"))]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the replicas end too
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"seed {args.seed}; journal and logs in {folder}", flush=True)
    began = time.monotonic()
    journal = run(
        folder,
        seed=args.seed,
        sizes={
            part: size for part, size in flows.sizes(args.messages).items() if part in args.only
        },
        fault_count=args.faults,
        seconds=args.seconds or args.faults,
        deploys_only=args.deploys_only,
    )
    seconds = round(time.monotonic() - began)
    history = History(journal.read())
    for name, figure in {**figures(history), "seconds": seconds}.items():
        print(f"{name:<40}{figure:>9,}")
    violations = checker.violations(history)
    for guarantee, found in violations.items():
        print(f"{'BROKEN' if found else 'held':<8}{guarantee.replace('_', ' ')}")
        for violation in found[:EXAMPLES_SHOWN]:
            print(f"{'':<10}{violation}")
        if len(found) > EXAMPLES_SHOWN:
            print(f"{'':<10}and {len(found) - EXAMPLES_SHOWN:,} more")
    if any(violations.values()):
        return 1
    if not args.keep:
        shutil.rmtree(folder)
    return 0


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the messages and the faults")
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument(
        "--seconds",
        type=int,
        default=0,
        help="how long the messages and faults take; by default a second for each fault",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=flows.PARTS,
        default=flows.PARTS,
        help="send only these parts' shares of the messages",
    )
    parser.add_argument(
        "--deploys-only",
        action="store_true",
        help="every fault is a graceful deploy, so that no message may run twice",
    )
    parser.add_argument("--keep", action="store_true", help="keep the journal of a run that passes")
    args = parser.parse_args()
    if args.messages < 1 or min(args.faults, args.seconds) < 0:
        parser.error("--messages must be at least 1, and --faults and --seconds at least 0")
    return args


if __name__ == "__main__":
    sys.exit(main())
