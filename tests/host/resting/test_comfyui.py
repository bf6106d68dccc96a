"""ComfyUI is found and asked to free its memory. `make test-servers` runs these with the real one."""

import yaml

from tests.rig.command import command
from tests.rig.sleeping_servers import ComfyUi


def test_init_writes_an_entry_that_matches_comfyui_and_no_other_script_of_its_name(host, start_agent):
    comfy = ComfyUi(host)
    host.run(program="main.py")
    text = command("init", *host.kernel.flags).stdout
    assert [entry["match"] for entry in yaml.safe_load(text)["workloads"]] == [{"executable": "comfyui"}]
    host.config.write_text(text)
    agent = start_agent(*host.flags, "--discover", f"--state-dir={host.folder / 'state'}")
    found = [(each["instance"], each["runtime"]) for each in agent.status()["workloads"]]
    assert found == [(f"pid {comfy.process.pid}", "comfyui")]
