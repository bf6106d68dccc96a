"""Runs many histories and says what they covered, or tells the story of one."""

import argparse
import gc
import sys
import tempfile
import time
from collections import Counter
from itertools import groupby

from tests.simulation.cluster.history import ClusterHistory
from tests.simulation.host.history import HostHistory
from tests.simulation.promise import BrokenPromiseError

MODES = {"cluster": ClusterHistory, "host": HostHistory}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed, to split a run between cores")
    parser.add_argument("--seed", type=int, help="tell this one history, step by step")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.histories) if args.seed is None else [args.seed]
    coverage, broken, began = Counter(), 0, time.monotonic()
    gc.freeze()  # or each collection would walk all that was imported
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            history = MODES[args.mode](seed, folder)
            try:
                history.run()
            except BrokenPromiseError as error:
                broken += 1
                print(f"--seed {seed} breaks the promise that {error}", flush=True)
            coverage += history.coverage
    if args.seed is not None:
        print(history.story())
    else:
        for kind, counts in groupby(sorted(coverage.items()), lambda each: each[0][0]):
            print(f"{kind}:", ", ".join(f"{name} {count:,}" for (_, name), count in counts))
    took = f"{time.monotonic() - began:.0f} s, {time.process_time():.0f} s of it on the CPU"
    print(f"{len(seeds):,} histories, {broken} broken, in {took}")
    return bool(broken)


sys.exit(main())
