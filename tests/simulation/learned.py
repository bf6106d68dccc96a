"""What must hold of a learned size, in either mode. Sizes are in GiB, and each run is known by its workload's key."""

from collections import Counter

from agent.common.quantity import GIB
from tests.simulation.invariants import ROUNDING_GIB
from tests.simulation.promise import promise

CLAIM_SECONDS, TOLERANCE = 600, 0.05


class Learned:
    def __init__(self, note):
        self._note = note
        self._peaks = Counter()  # by app and run
        self._forgotten = set()  # the runs whose peak a later run of the app has replaced
        self._watched = {}  # the young runs that the agent has measured, each with its app
        self._judged = set()
        self.claims = {}  # what the agent's last step expects of each run, once that has been judged

    def on_memory(self, held):
        """What each run holds, by its app's name and the run."""
        self._peaks |= Counter(held)

    def on_start(self):
        """The store may be older than what the last agent knew."""
        self._forgotten, self._watched, self._judged, self.claims = set(), {}, set(), {}

    def on_step(self, snapshot, identify):
        """`identify` gives a workload's app and run."""
        young = [each for each in snapshot.workloads if snapshot.at - each.loading_since < CLAIM_SECONDS]
        running = {each.key for each in young if not (each.terminating or each.orphaned)}
        ended = {self._watched.pop(key) for key in self._watched.keys() - running}
        live = {*self._watched.values(), *(identify(each) for each in young if each.key in running)}
        for app in {app for app, _ in ended}:
            self._forgotten |= {each for each in self._peaks if each[0] == app} - ended
        self._forgotten -= live
        self._watched |= {each.key: identify(each) for each in young if each.key in running and each.resident_bytes}

        self.claims = {}
        for claim in (claim for claim in snapshot.inventory.claims if claim.is_learned):
            app, run = identify(claim.claimant)
            self.claims[run] = claim.claimant.expected_bytes / GIB
            if (run, self.claims[run]) not in self._judged:
                self._judged.add((run, self.claims[run]))
                self._judge(app, self.claims[run])

    def _judge(self, app, claimed_gib):
        def is_within(runs):
            return any(claimed_gib < (1 + TOLERANCE) * self._peaks[each] + ROUNDING_GIB for each in runs)

        runs = {each for each in self._peaks if each[0] == app}
        promise(is_within(runs), "a learned size is one that the workload has had")
        promise(is_within(runs - self._forgotten), "a size that proves too large is forgotten")
        self._note("checked", "learned size")
