"""Breaks each rule of the selector in turn, in a copy of the package, and names the test that then fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
RULES, SIMULATION = "tests/rules", "tests/simulation"
REFUSALS = "tests/host/test_eviction.py::test_each_refusal_has_its_reason_in_the_log_and_the_metric"
CLUSTER, SIZES = "tests/kube/test_eviction.py", "tests/node_readings/test_pod_sizes.py"
FILL = "tests/node_readings/test_speed_of_fill.py"
# The rule, its module in agent/policy, its text, the text that breaks it, and the tests to try.
MUTANTS = (
    ("opt-in", "selector", "not (policy.eviction_enabled or policy.dry_run)", "False", REFUSALS),
    ("stale pods", "selector", " or snapshot.inventory.stale", "", RULES),
    ("blindness", "selector", " or snapshot.blind", "", RULES),
    ("one at a time", "selector", "any(each.in_flight for each in ledger.evictions)", "False", RULES),
    ("parked pages", "selector", "min(freed, snapshot.parked_bytes)", "0", FILL),
    ("empty", "selector", "if not running:", "if False:", REFUSALS),
    ("guard", "selector", "guard(limits, snapshot, policy):", "None:", RULES),
    ("guard's boundary", "guard", "each.managed_bytes > needed", "each.managed_bytes >= needed", RULES),
    ("unattributed", "guard", " + each.unexplained_bytes", "", SIZES),
    ("floor", "selector", "for each in running) < 2", "for each in running) < 1", RULES),
    ("terminating", "selector", "not each.terminating and ", "", RULES),
    ("runtime", "selector", "in running if has_evictable_runtime(each, policy)", "in running", RULES),
    ("protection", "selector", "in eligible if not each.protected", "in eligible", RULES),
    ("priority", "workload", "(workload.priority.rank, ", "(", RULES),
    ("size", "workload", "-workload.resident_bytes, ", "", RULES),
    ("age", "workload", "workload.started_at, workload.name", "workload.name", RULES),
    ("name", "workload", "workload.started_at, workload.name", "workload.started_at", RULES),
    ("request", "selector", " and not is_within_request(each, policy)", "", CLUSTER),
    ("never up into production", "selector", "each.priority.rank <= highest and ", "", SIMULATION),
    ("eviction budget", "selector", "ledger.is_budget_spent(now, policy)", "False", RULES),
    ("unreadable size", "selector", "if candidate.size and ", "if ", RULES),
    ("unreadable policy", "selector", " and candidate.policy_known", "", RULES),
    ("dry run", "selector", "Skip.DRY_RUN if policy.dry_run else None", "None", RULES),
    ("disruption budget", "selector", "ledger.refusal(candidate, now)", "None", CLUSTER),
    ("an outage moves nothing on", "selector", "refusal and not refusal.moves_on", "False", RULES),
)


def failing_test(module, text, broken, tests):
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
    for rule, *mutation in MUTANTS:
        if rule in names or not names:
            test = failing_test(*mutation)
            survivors += not test
            print(f"{rule}: {test or 'NO TEST FAILS'}", flush=True)
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
