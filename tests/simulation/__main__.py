"""Runs many histories and says what they covered, or tells the story of one."""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict

from tests.simulation.cluster.history import ClusterHistory
from tests.simulation.coverage import never_occurred, summary
from tests.simulation.host.history import HostHistory
from tests.simulation.promise import BrokenPromiseError
from tests.simulation.rest.history import RestHistory

MODES = {"cluster": ClusterHistory, "host": HostHistory, "rest": RestHistory}
BATCH = 25


def run_one(mode, seed, folder):
    history = MODES[mode](seed, folder)
    try:
        history.run()
    except BrokenPromiseError as error:
        print(f"{mode} --seed {seed} breaks the promise that {error}", flush=True)
        history.coverage["histories", "broken"] += 1
    except Exception as error:
        error.add_note(f"in {mode} --seed {seed}")
        raise
    history.coverage["histories", "run"] += 1
    return history


def run_batch(batch):
    mode, seeds = batch
    gc.freeze()  # or each collection would walk all that was imported
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        coverage = sum((run_one(mode, seed, folder).coverage for seed in seeds), Counter())
    return mode, coverage, time.process_time() - began


def run_all(modes, seeds, jobs):
    """Whether every promise held, and all that can occur did."""
    batches = [(mode, seeds[index : index + BATCH]) for index in range(0, len(seeds), BATCH) for mode in modes]
    coverage, cpu_seconds = defaultdict(Counter), Counter()
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for mode, covered, seconds in pool.imap_unordered(run_batch, batches):
            coverage[mode] += covered
            cpu_seconds[mode] += seconds
    is_proven = True
    for mode in modes:
        broken, missing = coverage[mode]["histories", "broken"], never_occurred(MODES[mode], coverage[mode])
        print(f"\n{mode}: {len(seeds):,} histories, {broken} broken, in {cpu_seconds[mode]:.0f} s on the CPU")
        print(*(f"  {line}" for line in summary(MODES[mode], coverage[mode])), sep="\n")
        if missing:
            print("  NEVER OCCURRED:", ", ".join(missing))
        is_proven &= not (broken or missing)
    return is_proven


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("mode", choices=MODES, nargs="?", help="without one, all run side by side")
    parser.add_argument("--histories", type=int, default=10_000, help="in each mode")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many run at a time")
    parser.add_argument("--seed", type=int, help="tell this one history, step by step")
    args = parser.parse_args()
    if args.seed is None:
        seeds = range(args.first, args.first + args.histories)
        return not run_all([args.mode] if args.mode else list(MODES), seeds, args.jobs)
    if not args.mode:
        parser.error("--seed needs a mode")
    with tempfile.TemporaryDirectory() as folder:
        history = run_one(args.mode, args.seed, folder)
    print(history.story())
    return history.coverage["histories", "broken"]


sys.exit(main())
