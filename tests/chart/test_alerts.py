import re
import subprocess
from pathlib import Path

import yaml

from tests.chart.helm import CHART, MONITORING_ON, PROJECT, of_kind, render
from tests.chart.promtool import promtool

RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
ALERTS = {rule["alert"]: rule for rule in RULES["groups"][0]["rules"]}
CASES = Path(__file__).with_name("alerts_test.yaml")


def test_alerts_fire_when_they_should_and_only_then():
    done = subprocess.run([promtool(), "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(ALERTS)


def test_every_alert_points_to_its_runbook_entry():
    assert re.findall(r"^## (Watchdog\w+)$", (PROJECT / "docs/alerts.md").read_text(), re.MULTILINE) == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"


def test_the_prometheus_rule_holds_the_tested_rules():
    assert [each["spec"] for each in of_kind("PrometheusRule", render(MONITORING_ON))] == [RULES]
