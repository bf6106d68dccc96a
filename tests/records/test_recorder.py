"""Incident records, written by the real agent."""

import json
import os
import resource
import signal

from agent.policy.decide import decide
from agent.records.folder import MAX_FILE_BYTES, MAX_FILES, MAX_FOLDER_BYTES
from agent.records.reading import Record
from tests.rig.command import command
from tests.rig.host import CRITICAL, NORMAL, WARNING
from tests.rig.waiting import until


def levels(file):
    return [step.state.pressure.title for step in Record(str(file)).steps()]


def episode(host, agent, available=WARNING):
    count = len(agent.logs("level_changed", pressure="Normal"))
    host.kernel.memory(available)
    until(lambda: agent.status()["level"] != "Normal")
    host.kernel.memory(NORMAL)
    until(lambda: len(agent.logs("level_changed", pressure="Normal")) > count, "the recovery")


def sparse(file, size):
    file.parent.mkdir(exist_ok=True)
    file.touch()
    os.truncate(file, size)
    return file


def test_the_recorded_settings_reproduce_every_decision(host, start_agent, tmp_path):
    host.workload("prod", "--mib=32", priority="critical")
    batch = host.workload("batch", "--api-key=hunter2", priority="batch")
    agent = start_agent(*host.flags, "--eviction-enabled", f"--record-dir={tmp_path}/records", env={"KEY": "sesame"})
    agent.await_steps()
    assert not list((tmp_path / "records").iterdir())
    host.kernel.memory(CRITICAL)
    batch.wait(30)
    agent.await_skip("floor")
    assert host.start(host.argv("--workload=batch;")).wait(30) == -signal.SIGTERM
    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("block_lifted"))
    agent.await_steps()
    agent.stop()

    (file,) = (tmp_path / "records").iterdir()
    record = Record(str(file))
    steps = list(record.steps())
    state = steps[0].before
    for step in steps:
        state, decision = decide(state, step.snapshot, step.outcomes, record.header.policy)
        assert (state, decision) == (step.state, step.decision)
    assert levels(file)[0] == levels(file)[-1] == "Normal"
    assert levels(file)[-2] != "Normal"
    done = command("replay", file, "-o", "json")
    told = [(each["event"], each["message"]) for each in json.loads(done.stdout)["events"]]
    decided = [each for each in agent.logs()[1:-1] if each["event"] != "remedy_taken"]
    assert told == [(each["event"], each["message"]) for each in decided]
    assert {"evicted", "respawn_stopped", "block_lifted"} <= dict(told).keys()
    assert not [secret for secret in ("hunter2", "sesame", "--workload", "hog.py") if secret in file.read_text()]


def test_each_episode_has_a_file_and_an_unknown_reading_begins_one(host, start_agent, tmp_path):
    host.run("--alias", os.fsdecode(b"caf\xe9"), program="llama-server")
    agent = start_agent(*host.flags, "--discover", f"--record-dir={tmp_path}/records")
    episode(host, agent)
    (host.kernel.proc / "meminfo").write_text("")
    agent.await_level("Unknown")
    agent.stop()
    first, second = sorted((tmp_path / "records").iterdir())
    assert set(levels(first)) == {"Normal", "Warning"}
    assert levels(second)[-1] == "Unknown"
    assert list(Record(str(first)).steps())[-1].snapshot.workloads[0].name == os.fsdecode(b"caf\xe9")


def test_the_oldest_records_make_room_and_other_files_stay(host, start_agent, tmp_path):
    folder = tmp_path / "records"
    old = [sparse(folder / f"incident-20200101T000000.00{n}Z.jsonl", MAX_FOLDER_BYTES // 4) for n in range(4)]
    kept = sparse(folder / "incident-keep-this.jsonl", MAX_FOLDER_BYTES)
    agent = start_agent(*host.flags, f"--record-dir={folder}")
    episode(host, agent)
    until(lambda: not old[0].exists())
    assert all(each.exists() for each in (*old[1:], kept))

    for number in range(MAX_FILES):
        sparse(folder / f"incident-20210101T000000.{number:03}Z.jsonl", 1)
    episode(host, agent)
    agent.stop()
    assert len(list(folder.glob("incident-2*"))) == MAX_FILES


def test_a_long_episode_goes_on_in_a_new_file(host, start_agent, tmp_path):
    folder = tmp_path / "records"
    host.kernel.memory(WARNING)
    agent = start_agent(*host.flags, f"--record-dir={folder}")
    (first,) = until(lambda: list(folder.glob("*.jsonl")))
    agent.await_steps(1)
    os.truncate(first, MAX_FILE_BYTES)
    (second,) = until(lambda: set(folder.glob("*.jsonl")) - {first})
    agent.stop()
    assert first.stat().st_size == MAX_FILE_BYTES
    assert command("replay", second).returncode == 0


def test_a_full_disk_stops_nothing_and_spoils_no_record(host, start_agent, tmp_path):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    agent = start_agent(*host.flags, "--eviction-enabled", f"--record-dir={tmp_path}/records")
    # Writes past this size are cut short and then refused, as on a full disk. The log stays below it.
    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (12_000, resource.RLIM_INFINITY))
    host.kernel.memory(WARNING)
    assert "cannot keep records" in until(lambda: agent.logs("retrying", job="recorder"))[0]["message"]
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    assert agent.get("/readyz")[0] == 200

    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    (file,) = (tmp_path / "records").iterdir()
    until(lambda: '"accepted"' in file.read_text(), "the eviction to be written")
    agent.stop()
    screen = command("replay", file).stdout
    assert "evicted batch" in screen
    assert "Every decision is as recorded" in screen
    assert "missing" not in screen


def test_a_disk_that_hangs_stops_nothing(host, start_agent, tmp_path):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    host.kernel.memory(WARNING)
    folder = tmp_path / "records"
    agent = start_agent(*host.flags, "--eviction-enabled", f"--record-dir={folder}")
    (file,) = until(lambda: list(folder.glob("*.jsonl")))
    os.mkfifo(tmp_path / "fifo")  # opening it waits for a reader, who never comes
    (tmp_path / "fifo").replace(file)
    agent.await_steps()
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    assert agent.get("/readyz")[0] == 200
    assert agent.stop() == 0
