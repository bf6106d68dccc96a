"""Breaks each rule in turn, in a copy of the package, and names the test that then fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
RULES, HOST, CLUSTER = "tests/policy", "tests/simulation/host", "tests/simulation/cluster"
# By module of agent/policy: the rule, its text, the text that breaks it and, if not RULES, the tests to try.
MUTANTS = {
    "selector": (
        ("opt-in", "not (policy.eviction_enabled or policy.dry_run)", "False"),
        ("stale pods", "policy) or snapshot.inventory.stale", "policy)"),
        ("blindness", " or snapshot.blind", ""),
        (
            "one at a time",
            "any(_holds_up(attempt, present.get(attempt.victim.key), limit) for attempt in in_flight)",
            "False",
        ),
        ("an eager supervisor", "if attempt.trigger == Trigger.RESPAWN:", "if False:"),
        ("a respawn is relief", "any(coming) and shortfall <= sum(coming)", "False"),
        ("each card for itself", "return may_hold(attempt.victim, limit.name)", "return True"),
        ("a card that was unknown", " or bool(victim_now and held_bytes(victim_now, limit.name))", ""),
        ("respawns that will not die", " if not any(map(workload.is_same_as, undying))", ""),
        ("the host does not wait for a GPU", "not attempt.limit.startswith(LimitKind.GPU)", "True"),
        ("memory that the driver has yet to free", "seconds = UNLISTED_SECONDS", "seconds = 0"),
        ("the last resort keeps the guard", "reason == Skip.UNATTRIBUTED and is_last_resort", "is_last_resort"),
        ("the last resort awaits a reading", " and not is_about_to_be_explained", ""),
        ("small on an unknown GPU", "ranked if unknown_gpus else ", ""),
        ("a budget on a card of its own", " or len(holders) < 2", ""),
        ("a budget and protection", "elif workload.protected:", "elif False:"),
        ("a budget and the runtime", "if not has_evictable_runtime(workload, policy):", "if False:"),
        ("parked pages", "snapshot.parked_bytes, PARKED_SECONDS", "0, 0"),
        ("empty", "if not running:", "if False:"),
        ("guard", "reason = guard(limit, snapshot, policy)", "reason = None"),
        ("only holders", "if may_hold(workload, limit.name) and workload.role", "if workload.role"),
        ("floor", "floor = 0 if is_last_resort else 1", "floor = 0"),
        ("terminating", "if not workload.terminating and workload.key", "if workload.key"),
        ("runtime", "in holders if is_last_resort or has_evictable_runtime(workload, policy)", "in holders"),
        ("protection", "in eligible if not workload.protected", "in eligible"),
        ("priority", "        workload.priority.rank,\n", ""),
        ("PriorityClass", "        workload.pod_priority,\n", ""),
        ("orphans first", "        not workload.orphaned,\n", ""),
        ("size", "-held_bytes(workload, limit_name),", "-workload.resident_bytes,"),
        ("age", "        workload.started_at,\n", ""),
        ("name", "        workload.name,\n", ""),
        ("too small", "< needed_bytes else ranked", "< 0 else ranked"),
        ("small ones that suffice", "< needed_bytes else ranked", "< 2**60 else ranked"),
        ("what fills meanwhile", "limit.fill_bytes_per_second *", "0 *"),
        (
            "another large one stays",
            "not is_small(workload) for workload in holders) <= floor",
            "not is_small(workload) for workload in holders) < 1",
        ),
        ("request", "is_within_request(candidate, policy) or ", ""),
        ("never up into production", "candidate.priority.rank > max(", "9 < max("),
        ("never up a PriorityClass", "candidate.pod_priority <= spared.pod_priority", "True"),
        ("eviction budget", "is_budget_spent(ledger, now, policy):", "False:"),
        ("unreadable size", "elif not candidate.size:", "elif False:"),
        ("unreadable policy", "elif not candidate.policy_known:", "elif False:"),
        ("dry run", "Skip.DRY_RUN if policy.dry_run else None", "None"),
        ("back-off", "refusal := ledger.refusal(candidate, now)", "refusal := None"),
        ("an outage moves nothing on", "if not refusal.result.moves_on:", "if False:"),
        ("only if it is enough", "first = first or choice\n", "return choice\n"),
        ("a claim and the budget", "policy.max_evictions - len(gone)", "policy.max_evictions"),
        ("killed, and protected since", " or not is_evictable(now, policy)", ""),
        ("unready replica", "and not replica.ready:", "and False:"),
        ("respawns on unknown data", "is_trusted and policy.may_act", "policy.may_act"),
        ("protected respawns", " or not is_evictable(workload, policy)", ""),
        ("a respawn's back-off", " or ledger.refusal(workload, snapshot.at)", ""),
        ("a daemon is no holder", "limit.name) and workload.role != Role.DAEMON", "limit.name)"),
        ("a named model", " or workload.is_named_model", ""),
        ("an unnamed respawn", "elif workload.policy_known and any(", "elif any("),
        ("a dying respawn", "any(_has_just_died(attempt, limit, snapshot) for attempt in in_flight)", "False"),
        ("a dying respawn's deadline", "< attempt.grace_seconds + EXIT_SECONDS", "< 1e9"),
        ("interrupted stop", "if is_interrupted(attempt, workload, policy):", "if False:", HOST),
    ),
    "claims": (
        ("a blocked claimant", "if is_blocked(claim, ledger):", "if False:"),
        ("earlier claims count", " - promised.get(limit.name, 0)", ""),
        ("a hopeless claim", "if not any(is_hopeless(need, snapshot.workloads, policy) for need in own):", "if True:"),
        ("strictly less important", "workload.importance < claim", "workload.importance <= claim"),
        ("the claim is in the guard", "size.resident_bytes + need.untaken_bytes", "size.resident_bytes"),
        ("only what is not yet taken", "claimant.expected_bytes - own_bytes", "claimant.expected_bytes"),
        ("which GPU", "candidates if len(candidates) == 1 else []", "candidates"),
        ("a unified GPU", "if gpu.is_unified)", "if False)"),
    ),
    "backstop": (
        ("the victim stays first", "if stopping:", "if False:"),
        ("the guard when memory is short", "if is_calm else policy", "if True else policy"),
        ("a sandbox", "if original <= SHELTERED_ADJUSTMENT:", "if False:"),
        ("the others are lowered", "min(original, HIGHEST_OTHER_ADJUSTMENT)", "original"),
        ("only an accepted eviction", "if not attempt.accepted:", "if False:"),
        ("thrashing only at Critical", "if critical and memory.stall", "if memory.stall"),
    ),
    "trigger": (("innermost limit first", "short.limit.total_bytes", "-short.limit.total_bytes"),),
    "guard": (
        ("guard's boundary", "share.managed_bytes > needed", "share.managed_bytes >= needed"),
        ("unattributed", " + share.unexplained_bytes", ""),
        ("unexplained is the host's", " if limit.name == HOST else 0", ""),
        ("mapped files are in use", " + max(limit.mapped_bytes, mapped)", ""),
    ),
    "usage": (
        ("outside the cgroup", "if is_inside else 0", "if True else 0"),
        (
            "device memory under the ceiling",
            "workload.size.resident_bytes if workload.namespace",
            "workload.resident_bytes if workload.namespace",
        ),
        ("device memory's cap", "min(declared, max(0, unexplained_bytes) - for_measured)", "declared"),
    ),
    "attempts": (
        ("a request's deadline", "waited >= REQUESTED_SECONDS", "False"),
        ("an unanswered request's wait", "waited >= patience", "True"),
        ("an unanswered request's deadline", "waited >= patience", "False", HOST),
        ("an unconfirmed request's wait", "attempt.id in inventory.unconfirmed", "False"),
        ("overtaken", "attempt.id in inventory.overtaken", "False"),
        ("overdue", "Stage.OVERDUE if is_overdue else Stage.STOPPING", "Stage.STOPPING", CLUSTER),
        ("stale pods end nothing", "if not snapshot.inventory.stale:", "if True:"),
        ("an old stop is given up", " or _is_given_up(attempt, victim, policy)", ""),
        ("back-off grows", "earlier.tries + 1 if earlier else 1", "1"),
    ),
    "history": (
        ("the budget's window", "now - eviction.at < policy.eviction_window for", "True for"),
        ("respawns spend no budget", "attempt.trigger.is_eviction and attempt.id not in", "attempt.id not in"),
        ("unanswered evictions", "spent + unanswered", "spent"),
        ("unblocking forgets", "not eviction.forgotten and ", ""),
        ("a repeat's hour", " and now - eviction.at < REPEAT_SECONDS", ""),
    ),
    "handover": (
        ("no respawn without an agent", "enforced_since=now, ", "", HOST),
        ("a known eviction is not adopted", "in found.blocks if block.id not in known", "in found.blocks", CLUSTER),
    ),
    "blocks": (
        ("a block outlasts its victim", "attempt.in_flight and attempt.victim.key == block.victim.key", "False"),
        ("nothing lifts on stale pods", " or snapshot.inventory.stale:", ":"),
        (
            "an unreadable limit",
            " or any(may_hold(block.victim, limit.name) for limit in snapshot.memory.unreadable)",
            "",
        ),
        ("recovery period", "not has_lasted(block.normal_since, snapshot.at, policy)", "False"),
        ("room", "available < 0 for", "False for"),
        ("headroom", "if block.repeat and", "if False and"),
        ("a GPU that is not listed", "and block.limit not in listed", "and False"),
        ("over its budget again", "and is_recent_repeat and", "and False and"),
        ("already back", " or _is_back(block, snapshot, policy)", ""),
        ("a refusal undoes the block", "*undone, *inventory.ended", "*inventory.ended"),
        ("a model is not awaited", " and block.victim.role == Role.WHOLE", ""),
        ("bystanders", ", *block.bystanders)", ",)"),
        ("a more important successor", "and workload.priority.rank <= block.victim.priority.rank", ""),
        ("a hold with no block", "if not ledger.block(block.id) and block.id not in releases", "if False"),
    ),
}


def failing_test(module, text, broken, tests=RULES):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "agent", Path(folder, "agent"), ignore=shutil.ignore_patterns("__pycache__"))
        file = Path(folder, "agent/policy", f"{module}.py")
        assert file.read_text().count(text) == 1, f"{module}.py does not have this once: {text}"
        file.write_text(file.read_text().replace(text, broken))
        argv = [sys.executable, "-P", "-m", "pytest", "-x", "-q", "--tb=no", f"-opythonpath={folder} {ROOT}", tests]
        done = subprocess.run(argv, cwd=ROOT, env=os.environ | {"PYTHONPATH": folder}, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return next(iter(re.findall(r"^FAILED \S+::(\S+)", done.stdout, re.MULTILINE)), None)


def main(names):
    survivors = 0
    for module, mutants in MUTANTS.items():
        for rule, *mutation in mutants:
            if rule in names or module in names or not names:
                test = failing_test(module, *mutation)
                survivors += not test
                print(f"{module}, {rule}: {test or 'NO TEST FAILS'}", flush=True)
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
