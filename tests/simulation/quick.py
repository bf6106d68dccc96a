"""The short run that `make test` makes. `make simulate` makes the long one."""

from collections import Counter

import pytest

from tests.simulation.promise import BrokenPromiseError


def coverage_of(mode, seeds, folder):
    coverage = Counter()
    for seed in seeds:
        history = mode(seed, folder)
        try:
            coverage += history.run().coverage
        except BrokenPromiseError as error:
            pytest.fail(f"{history.story()}\n--seed {seed} breaks the promise that {error}", pytrace=False)
    return coverage
