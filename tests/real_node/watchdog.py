"""The chart, installed on the node as its documentation says."""

import json
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.chart.helm import CHART, helm
from tests.real_node import images
from tests.real_node.shell import items, kubectl, until

RELEASE = "llmkube-watchdog"
NAMESPACE = "watchdog"
HERE = f"--namespace={NAMESPACE}"
AS_IN_THE_README = {"kernelBackstop": "true"}  # beside eviction
MAX_EVICTIONS = 3  # the default budget
# Python runs some forty times slower under emulation, so a whole emulated core is far less than the chart's default.
CPU = "1"


class Watchdog:
    def __init__(self) -> None:
        self._settings: dict | None = None

    def have_ready_to_evict(self, evictions: int = 1, **settings: object) -> None:
        """Keeps the agent that runs, if it has these settings and budget left: one takes long to start here."""
        budget = settings.get("maxEvictions", MAX_EVICTIONS)
        if settings != self._settings or self.metric("evictions_total") + evictions > budget:
            self.uninstall()
            self.install(**settings)
        until("the last test's hold to go", lambda: not self.holds())

    def install(self, persist_records: bool = False, **settings: object) -> None:
        """Or upgrades. Eviction is on, and all else is default but for these keys of `metalAgent`."""
        repository, tag = images.WATCHDOG.split(":")
        values = {f"metalAgent.{key}": value for key, value in ({"evictionEnabled": "true"} | settings).items()}
        values |= {"image.repository": repository, "image.tag": tag, "resources.cpu": CPU}
        values["persistRecords"] = str(persist_records).lower()
        flags = (f"--set={key}={value}" for key, value in values.items())
        helm("upgrade", "--install", RELEASE, CHART, HERE, "--create-namespace", *flags)
        self._settings = settings

    def uninstall(self, hooks: bool = False) -> None:
        """The cleanup Job takes a minute under emulation, so only its own test waits for it."""
        helm("uninstall", RELEASE, HERE, "--ignore-not-found", f"--no-hooks={not hooks}")
        self._settings = None
        until("the agent and its holds to go", lambda: not items("pods", HERE))

    def pod(self) -> dict:
        def running() -> dict | None:
            pods = items("pods", HERE, "--selector=app.kubernetes.io/name=llmkube-watchdog")
            return next((each for each in pods if "podIP" in each["status"] and not _leaving(each)), None)

        return until("the agent's pod", running)

    def restarts(self) -> int:
        return self.pod()["status"]["containerStatuses"][0]["restartCount"]

    def holds(self) -> list[dict]:
        return items("pods", HERE, "--selector=watchdog.llmkube.dev/hold=true", "--field-selector=status.phase=Running")

    def metric(self, name: str, /, **labels: str) -> float | None:
        with build_opener(ProxyHandler({})).open(
            f"http://{self.pod()['status']['podIP']}:9090/metrics", None, 30
        ) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        samples = (each for family in families for each in family.samples if each.name == f"llmkube_metal_agent_{name}")
        return next((each.value for each in samples if labels.items() <= each.labels.items()), None)

    def wait_until_it_sees(self, workloads: int) -> None:
        until(
            f"the agent to see {workloads} workloads",
            lambda: self.metric("ready") == 1 and self.metric("managed_processes") == workloads,
            seconds=300,
        )

    def exec(self, *command: str) -> str:
        return kubectl("exec", HERE, self.pod()["metadata"]["name"], "--", *command)

    def events(self, event: str = "") -> list[dict]:
        lines = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [line for line in lines if event in ("", line["event"])]

    def log(self) -> str:
        return kubectl("logs", HERE, "--selector=app.kubernetes.io/name=llmkube-watchdog", "--tail=-1")


def _leaving(pod: dict) -> bool:
    return "deletionTimestamp" in pod["metadata"]
