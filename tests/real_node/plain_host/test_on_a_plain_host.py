"""The agent runs from the example unit, under real memory pressure, beside real supervisors."""

import json
import time

import pytest

from tests.real_node.plain_host.host import CONFIG, CONTAINER, WATCHDOG, hog
from tests.real_node.shell import until

pytestmark = pytest.mark.timeout(1200)

BATCH = hog("batch", 200)
UNIT = f"[Service]\nExecStart={BATCH}\nRestart=always\n[Install]\nWantedBy=default.target\n"
USERS_SYSTEMCTL = "systemctl --user -M ollama@"
SPIKE_ENTRY = {"name": "spike", "match": {"cmdline": "--workload=spike."}, "evictionProtection": True}
SETTINGS = {
    "evictionEnabled": True,
    "memoryPressureWarning": "1000Mi",
    "memoryPressureCritical": "900Mi",
    "recoveryPeriod": "5s",
    "memoryWatchdogInterval": "1s",
    "stateDir": "/var/lib/llmkube-watchdog",
    "recordDir": "/var/lib/llmkube-watchdog/records",
    "workloads": [SPIKE_ENTRY, {"name": "batch", "match": {"cmdline": "--workload=batch."}, "priority": "batch"}],
}


def start_batch(guest, supervisor):
    """Returns a command that prints whether it runs, and how its supervisor is set up."""
    if supervisor in ("docker", "podman"):
        guest.sh(f"{supervisor} run -d --name batch --restart always --network none {CONTAINER} {BATCH}")
        return f"{supervisor} inspect -f '{{{{.State.Running}}}} {{{{.HostConfig.RestartPolicy.Name}}}}' batch"
    systemctl = "systemctl" if supervisor == "systemd" else USERS_SYSTEMCTL
    guest.write(f"/etc/systemd/{'system' if supervisor == 'systemd' else 'user'}/batch.service", UNIT)
    if systemctl == USERS_SYSTEMCTL:
        guest.sh("loginctl enable-linger ollama && systemctl start user@1000")
    guest.sh(f"{systemctl} daemon-reload && {systemctl} enable --now batch")
    runs = f"{systemctl} is-active -q batch && echo true || echo false"
    return f"{runs}; {systemctl} show --value -p Restart batch"


def spike(guest, mib=900):
    guest.sh(f"systemd-run --unit=spike {hog('spike', mib)}")


def evict_batch(guest, supervisor):
    state = start_batch(guest, supervisor)
    if "systemd" in supervisor:
        # Under emulation it takes seconds to answer, more than the grace period that a fast fill leaves.
        spike(guest)
        until("the spike", lambda: int(guest.sh("grep MemAvailable /proc/meminfo").split()[1]) < 700 << 10)
        guest.restart_agent(SETTINGS | {"maxGracePeriod": "60s"})
    else:
        guest.restart_agent(SETTINGS)
        until("batch", lambda: guest.workloads().get("batch", {}).get("resident_bytes", 0) > 200 << 20)
        assert guest.status()["notes"] == ["no process runs as spike: that config entry matches nothing"]
        spike(guest)
    until("batch to be stopped", lambda: guest.sh(state).split() == ["false", "always"])
    return state


@pytest.mark.parametrize("supervisor", ["systemd", "a user's systemd", "docker", "podman"])
def test_it_is_stopped_once_stays_down_and_is_started_by_the_next_agent(guest, supervisor):
    state = evict_batch(guest, supervisor)
    time.sleep(10)
    assert guest.sh(state).split() == ["false", "always"]
    assert (len(guest.events("evicted")), guest.events("respawn_stopped")) == (1, [])
    assert not guest.events("stop_request_failed")
    guest.sh("systemctl kill -s KILL llmkube-watchdog")
    until("the next agent", lambda: not guest.events("evicted") and guest.status()["blocks"])
    guest.sh("systemctl stop spike")
    until("batch to be started", lambda: guest.sh(state).split() == ["true", "always"])
    until("batch to be listed", lambda: "batch" in guest.workloads())


@pytest.mark.parametrize(
    ("supervisor", "by_hand"), [("systemd", "systemctl disable batch"), ("docker", "docker update --restart no batch")]
)
def test_what_the_user_disables_during_the_block_is_not_started(guest, supervisor, by_hand):
    state = evict_batch(guest, supervisor)
    guest.sh(f"{by_hand} && systemctl stop spike")
    until("the report", lambda: guest.events("victim_not_back"))
    assert guest.sh(state).split()[0] == "false"


@pytest.mark.parametrize("supervisor", ["systemd", "docker"])
def test_without_the_setting_status_and_doctor_name_it(guest, supervisor):
    start_batch(guest, supervisor)
    guest.restart_agent(SETTINGS | {"supervisors": False})
    (warning,) = until("the warning", lambda: [note for note in guest.status()["notes"] if "fight" in note])
    assert warning.endswith("--supervisors ends that")
    findings = json.loads(guest.sh(f"{WATCHDOG} doctor --config {CONFIG} -o json"))["findings"]
    assert warning in [finding["message"] for finding in findings]


def test_a_unit_that_holds_another_workload_is_not_stopped(guest):
    guest.write("/opt/both.sh", f"({hog('spike', 8)} &)\nexec {BATCH}\n")
    unit = "[Service]\nExecStart=sh /opt/both.sh\nRestart=always\nKillMode=process\nRestartSec=1h\n"
    guest.write("/etc/systemd/system/batch.service", unit)
    guest.sh("systemctl daemon-reload && systemctl start batch")
    guest.restart_agent(SETTINGS)
    until("the warning", lambda: any("would reach spike too" in note for note in guest.status()["notes"]))
    spike(guest)
    until("batch to be signalled", lambda: guest.events("evicted") and "batch" not in guest.workloads())
    assert guest.sh("systemctl show --value -p SubState batch").strip() == "auto-restart"
    guest.sh("pkill -f '[w]orkload=spike'")


@pytest.mark.parametrize(
    ("of_prod", "of_batch", "victim"),
    [
        ("Requires=batch.service", "", "batch"),
        ("PartOf=between.target", "", "batch"),
        ("Requires=batch.service", "[Service]\nRestart=always", "low"),
        ("BindsTo=batch.service", "", "low"),
        ("", "PropagatesStopTo=prod.service", "low"),
        ("StopWhenUnneeded=yes", "Wants=prod.service", "low"),
    ],
)
def test_no_stop_reaches_a_unit_that_is_tied_to_the_victims(guest, of_prod, of_batch, victim):
    """`batch` is signalled where only a stop would reach `prod`, and passed over where its exit would too."""
    guest.write("/etc/systemd/system/between.target", "[Unit]\nRequires=batch.service\n")
    entries = [SPIKE_ENTRY]
    for name, priority, lines in (("prod", "critical", of_prod), ("batch", "batch", of_batch), ("low", "low", "")):
        guest.write(f"/etc/systemd/system/{name}.service", f"[Service]\nExecStart={hog(name, 70)}\n[Unit]\n{lines}\n")
        entries.append({"name": name, "match": {"cmdline": f"--workload={name}."}, "priority": priority})
    # One at a time, and `batch` first: nothing may find `prod` unneeded.
    guest.sh("systemctl daemon-reload && for unit in batch between.target prod low; do systemctl start $unit; done")
    prods_run = "systemctl show -p ActiveState -p InvocationID prod"
    before = guest.sh(prods_run)
    assert "ActiveState=active" in before
    guest.restart_agent(SETTINGS | {"workloads": entries, "maxEvictions": 1})
    warning = "would reach prod too" if victim == "batch" else "would stop prod with it"
    until("the warning", lambda: any(warning in note for note in guest.status()["notes"]))
    spike(guest)
    until("the victim to go", lambda: guest.events("evicted") and victim not in guest.workloads())
    time.sleep(5)
    assert [line["name"] for line in guest.events("evicted")] == [victim]
    assert guest.sh(prods_run) == before


def test_a_container_that_its_unit_runs_as_a_quadlet_would_is_stopped_through_the_unit(guest):
    """Quadlet came with Podman 4.4. This unit runs the container in the same way."""
    flags = "--name=batch --replace --rm -d --cgroups=split --sdnotify=conmon --network none"
    service = "Type=notify\nNotifyAccess=all\nDelegate=yes\nKillMode=mixed\nRestart=always\nTimeoutStartSec=300"
    commands = f"ExecStart=podman run {flags} {CONTAINER} {BATCH}\nExecStop=podman rm -f -i -t 1 batch"
    guest.write("/etc/systemd/system/batch.service", f"[Service]\n{service}\n{commands}\n")
    guest.sh("systemctl daemon-reload && systemctl start batch")
    spike(guest)
    until("the spike", lambda: int(guest.sh("grep MemAvailable /proc/meminfo").split()[1]) < 700 << 10)
    guest.restart_agent(SETTINGS | {"maxGracePeriod": "60s"})
    until("the stop", lambda: guest.sh("systemctl is-active batch || true").strip() in ("inactive", "failed"))
    assert guest.events("stop_request_failed") == guest.events("respawn_stopped") == []
    guest.sh("systemctl stop spike")
    until("the start", lambda: guest.events("victim_started") and "batch" in guest.workloads())


@pytest.mark.parametrize("supervisor", ["systemd", "docker"])
def test_the_workstation_path_with_ollama(guest, supervisor):
    """Under systemd it is another user's, and in Docker it listens in a network of its own."""
    ollama = "/opt/ollama/bin/ollama"
    if supervisor == "systemd":
        guest.write("/etc/systemd/system/ollama.service", f"[Service]\nUser=ollama\nExecStart={ollama} serve\n")
        guest.sh("systemctl daemon-reload && systemctl start ollama")
    else:
        flags = "-p 127.0.0.1:11434:11434 -e HOME=/tmp -e OLLAMA_HOST=0.0.0.0"
        guest.sh(f"docker run -d --name ollama --restart always {flags} {CONTAINER} {ollama} serve")
    until("Ollama", lambda: guest.sh(f"{ollama} list"))
    for name in ("chat", "embed"):
        guest.sh(f"cd /tmp && echo FROM /opt/models/{name}.gguf >Modelfile && {ollama} create {name}")
        body = json.dumps({"model": name, "keep_alive": "1h"})
        guest.sh(f"busybox wget -qO- --post-data '{body}' http://127.0.0.1:11434/api/generate")
    config = guest.sh(f"{WATCHDOG} init").replace("evictionProtection: false", "evictionProtection: true", 1)
    guest.restart_agent(config)
    until("the names", lambda: {"chat:latest", "embed:latest"} <= guest.workloads().keys())
    assert [guest.workloads()[name]["spared"] for name in ("chat:latest", "embed:latest")] == ["protected", None]
    daemon = guest.workloads()["ollama"]["instance"]

    entries = [{"name": "embed", "match": {"model": "embed"}, "priority": "batch"}, SPIKE_ENTRY]
    entries.append({"name": "chat", "match": {"model": "chat"}, "evictionProtection": True})
    guest.restart_agent(SETTINGS | {"workloads": entries})
    spike(guest)
    until("embed to be unloaded", lambda: guest.events("evicted") and "embed" not in guest.workloads())
    assert not guest.events("stop_request_failed")
    assert guest.workloads()["ollama"]["instance"] == daemon
    assert "chat:latest" in guest.sh(f"{ollama} ps")
