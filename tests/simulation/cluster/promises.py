"""What must hold in every history of a cluster. It is judged by the model's truth, never by the agent's own rules."""

from collections import Counter
from dataclasses import dataclass

from agent.kube.hold_pod import block_of
from agent.kube.objects import has_finished, is_terminating, uid
from agent.report.changes import Kind
from tests.simulation.cluster.world import App
from tests.simulation.promise import (
    CRITICAL_SHARE,
    FRESH_SECONDS,
    GRACE_SECONDS,
    OVERDUE_SECONDS,
    SAVE_SECONDS,
    TOTAL_GIB,
    WARNING_SHARE,
    Liveness,
    is_spared,
    may_pay_for,
    promise,
    rank,
)

CRITICAL_GIB, WARNING_GIB = CRITICAL_SHARE * TOTAL_GIB, WARNING_SHARE * TOTAL_GIB
# After a fault: the longest that a hung watch goes unnoticed, and the longest backoff.
CATCH_UP_SECONDS = 65 + 25
# The longest chain of waits after that: an unanswered request, a victim that overstays, and a back-off.
LIVENESS_SECONDS = 15 + GRACE_SECONDS + OVERDUE_SECONDS + 20


@dataclass
class Attempt:
    """One decision to evict."""

    id: str
    key: str
    app: App
    at: float
    agent: object
    was_spared: bool  # protected or ineligible at the time
    was_evicted: bool
    awaited: list  # the earlier victims that still held their memory
    is_sent: bool = False
    grace: int = 0  # 0 until the server accepts it
    has_hold: bool = False
    is_moot: bool = False  # someone else had deleted the pod by the time that the request arrived
    is_forgotten: bool = False  # the state was lost since
    is_lifted: bool = False
    counted: int = 0
    counted_at: float = 0.0


class Promises:
    def __init__(self, time, store, world, settings, note):
        self._time, self._store, self._world, self._settings, self._note = time, store, world, settings, note
        self.attempts = []
        self.agent = None  # the process that runs now
        self.troubled_until = 0.0
        self._is_critical, self._critical_until = False, 0.0
        self._unseen = set()  # the lists of pods that this agent knows to have failed
        self.liveness = Liveness(time, self._is_eviction_due, LIVENESS_SECONDS, note)

    @property
    def accepted(self):
        return [each for each in self.attempts if each.grace and not each.is_moot]

    def on_start(self, agent):
        self.agent, self._unseen = agent, set()
        for each in self.attempts:
            if each.is_forgotten and not self._holds_of(each.id):
                each.has_hold = False

    def on_kill(self):
        """A count that the state file has yet to show dies with the process, and the next agent makes it again."""
        self.agent = None
        for each in self.attempts:
            if each.counted and self._time.now - each.counted_at < SAVE_SECONDS:
                each.counted = 0
                self._note("checked", "unsaved count")

    def on_state_lost(self):
        for each in self.attempts:
            each.is_forgotten = True

    def on_memory(self):
        if self._is_critical:
            self._critical_until = self._time.now
        self._is_critical = self._world.is_readable and self._world.available_gib < CRITICAL_GIB
        self.liveness.look()

    def on_pods_seen(self, call, works):
        (self._unseen.discard if works else self._unseen.add)(call.namespace)

    def on_step(self, step, changes):
        if step.decision.eviction:
            self._on_decision(step.decision.eviction)
        for change in changes:
            if change.kind == Kind.EVICTED:
                self._on_counted(change.eviction_id)
        for block in step.before.ledger.blocks_in_force:
            if not step.state.ledger.block(block.id):
                others = (other for other in step.before.ledger.blocks_in_force if other.id != block.id)
                has_successor = any(
                    other.victim.group == block.victim.group and other.at >= block.at for other in others
                )
                self._on_lift(block, block.id in step.snapshot.inventory.ended, has_successor)

    def _on_decision(self, eviction):
        now, key, settings = self._time.now, eviction.victim.key, self._settings
        app = self._world.apps[eviction.victim.instance.rpartition("-")[0]]
        promise(settings.eviction_enabled and not settings.dry_run, "nothing is evicted unless eviction is on")
        promise(self._is_critical, "nothing is evicted but on a known, Critical reading")
        promise(not self._unseen, "nothing is evicted while the list of pods is known to be stale")
        spent = [each for each in self.accepted if now - each.at < settings.eviction_window and not each.is_forgotten]
        promise(len(spent) < settings.max_evictions, "the budget holds")
        if now > max(self._world.changed_at + 0.5, self.troubled_until + CATCH_UP_SECONDS):
            self._check_choice(key, app)
        awaited = [each.key for each in self.accepted if self._is_awaited(each)]
        was_evicted = any(each.key == key for each in self.accepted)
        self.attempts.append(Attempt(eviction.id, key, app, now, self.agent, is_spared(app), was_evicted, awaited))

    def _is_awaited(self, attempt):
        # With its state lost and no hold, nothing tells a controller's evicted pod from one that a user drained.
        is_known = attempt.has_hold or not attempt.is_forgotten or attempt.app.kind == "bare"
        # Nor does a new agent wait for a pod whose object was deleted by force before it could see it.
        is_known &= attempt.agent is self.agent or any(uid(pod) == attempt.key for pod in self._store.pods())
        is_due = self._time.now - attempt.at < attempt.grace + OVERDUE_SECONDS
        return is_known and is_due and attempt.key in self._world.sizes

    def _check_choice(self, key, app):
        """Only when the agent has had the time to learn all that is true."""
        world = self._world
        self._note("checked", "choice")
        running = {uid(pod): world.app_of(pod) for pod in world.running()}
        listed = sum(world.sizes.get(uid(pod), 0) for pod in self._store.pods())
        promise(listed > (TOTAL_GIB - world.available_gib) / 2 - 1e-6, "the guard holds")
        promise(len(running) > 1, "the last workload stays")
        promise(key in running and not is_spared(app), "the victim is running, eligible and unprotected")

        def order(each):
            return rank(running[each]), -world.sizes[each]

        ahead = [each for each in running if not is_spared(running[each]) and order(each) < order(key)]
        tried = {each.key for each in self.attempts}
        promise(tried.issuperset(ahead), "victims go by priority, then by size")
        is_production = app.priority in ("high", "critical")
        promise(not is_production or all(order(each)[0] == order(key)[0] for each in ahead), "production does not pay")

    def _is_eviction_due(self):
        world, settings, now = self._world, self._settings, self._time.now
        if not (self.agent and self._is_critical and settings.eviction_enabled and not settings.dry_run):
            return False
        # An agent with no state file dates a bare pod's eviction from when it sees it, a minute later at most.
        recent = [each for each in self.attempts if now - each.at < settings.eviction_window + 60 * each.is_forgotten]
        running = {uid(pod): world.app_of(pod) for pod in world.running()}
        spent = {each.key for each in recent if each.key not in running}
        listed = sum(world.sizes.get(uid(pod), 0) for pod in self._store.pods())
        is_the_cause = listed > (TOTAL_GIB - world.available_gib) / 2 + 1e-6
        if len(spent) >= settings.max_evictions or len(running) < 2 or not is_the_cause:
            return False
        evictable = [app for app in running.values() if not is_spared(app)]
        return any(app.name not in self._store.budgeted and may_pay_for(app, evictable) for app in evictable)

    def on_send(self, call):
        if call.subresource != "eviction" or "gracePeriodSeconds" not in call.body["deleteOptions"]:
            return
        key = call.body["deleteOptions"]["preconditions"]["uid"]
        call.attempt = attempt = next(each for each in reversed(self.attempts) if each.key == key)
        attempt.is_sent = True
        is_fresh = self._is_critical or self._time.now - self._critical_until < FRESH_SECONDS
        promise(is_fresh, "no eviction is sent once memory has recovered or cannot be read")
        promise(not (attempt.was_spared and is_spared(attempt.app)), "nothing protected or ineligible is stopped")
        promise(not attempt.was_evicted, "no eviction is repeated")
        promise(not attempt.awaited, "one victim at a time")

    def on_eviction(self, call, pod, grace):
        if not (attempt := getattr(call, "attempt", None)):
            promise(not pod["spec"].get("nodeName"), "only a pod that was never bound is woken")
            self._note("checked", "wake")
        else:
            promise(0 < grace <= min(10, attempt.app.grace_seconds), "the grace period is capped, and never 0")
            attempt.grace, attempt.has_hold = grace, bool(self._holds_of(attempt.id))
            attempt.is_moot = is_terminating(pod)
            self.liveness.on_eviction()
            self._note("accepted", "held" if attempt.has_hold else "unheld", pod["metadata"]["name"])

    def _on_counted(self, eviction_id):
        attempt = next(each for each in self.attempts if each.id == eviction_id)
        attempts = [each for each in self.attempts if each.key == attempt.key]
        attempt.counted += 1
        attempt.counted_at = self._time.now
        promise(sum(each.counted for each in attempts) == 1, "no eviction is counted twice")
        if not any(each.grace for each in attempts):
            # With no answer to go by, and no pod left to say who deleted it, the agent assumes that it did.
            is_gone = not any(uid(pod) == attempt.key for pod in self._store.pods())
            had_no_answer = attempt.is_sent or attempt.agent is not self.agent
            promise(is_gone and had_no_answer, "only an accepted eviction is counted")
            self._note("checked", "mistaken count")

    def _on_lift(self, block, is_early, has_successor):
        attempt = next((each for each in self.attempts if each.id == block.id), None)
        if not attempt or attempt.is_lifted:
            return
        attempt.is_lifted, world = True, self._world
        if is_early:
            is_by_hand = attempt.app.edited_at >= attempt.at
            promise(is_by_hand or has_successor, "a block ends early only by a user's hand, or for a later block")
        else:
            promise(world.is_readable and world.available_gib >= WARNING_GIB, "a block lifts only at Normal")
            promise(not self._unseen, "nothing lifts on stale data")
            promise(not self._is_awaited(attempt), "a block outlasts its victim")

    def on_delete(self, pod):
        promise(pod in self._world.holds(), "only holds are deleted")
        others = [each for each in self._holds_of(block_of(pod).id) if each is not pod and not has_finished(each)]
        attempt = next(each for each in self.attempts if each.id == block_of(pod).id)
        is_needed = attempt in self.accepted and not attempt.is_lifted and not has_finished(pod)
        promise(others or not is_needed or attempt.app.edited_at >= attempt.at, "a hold stays while its block does")

    def _holds_of(self, eviction_id):
        return [each for each in self._world.holds() if block_of(each).id == eviction_id]

    def uncounted(self):
        """The victims that this agent evicted, and has not counted."""
        counts = Counter(each.key for each in self.attempts if each.counted)
        return [each.key for each in self.accepted if each.agent is self.agent and not counts[each.key]]
