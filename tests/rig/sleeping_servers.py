"""Servers that sleep with nothing declared. Scripts stand in, unless $COMFYUI names the folder of a real ComfyUI."""

import json
import os
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.rig.giving_back import private_bytes
from tests.rig.waiting import free_port, until

STAND_INS = Path(__file__).with_name("servers")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Server:
    def __init__(self, host, argv, health):
        self.port = free_port()
        self.process = host.start([*argv, "--port", str(self.port)])
        until(lambda: self.request(health) is not None, "the server to listen", 600)
        host.kernel.show(self.process.pid)

    def request(self, path, body=None, **headers):
        """None if it fails."""
        data = None if body is None else json.dumps(body).encode()
        headers["Content-Type"] = "application/json"
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        with suppress(OSError), _direct.open(request, timeout=60) as response:
            return json.load(response)
        return None


class Vllm(_Server):
    KEY = "a-secret-key"
    STAND_IN = (sys.executable, "-SI", STAND_INS / "vllm", "serve", "qwen")

    def __init__(self, host, program=STAND_IN, dev_mode=1):
        flags = ["--host=127.0.0.1", "--enable-sleep-mode", "--api-key", self.KEY]
        super().__init__(host, ["env", f"VLLM_SERVER_DEV_MODE={dev_mode}", *program, *flags], "/version")

    def is_sleeping(self):
        return self.request("/is_sleeping")["is_sleeping"]

    def answer(self):
        """None if it gives none."""
        question = {"prompt": "One, two,", "max_tokens": 16, "temperature": 0}
        answer = self.request("/v1/completions", question, Authorization=f"Bearer {self.KEY}")
        return answer and answer["choices"][0]["text"]


class ComfyUi(_Server):
    def __init__(self, host):
        real = os.environ.get("COMFYUI")
        folder, python = (real, os.environ["COMFYUI_PYTHON"]) if real else (STAND_INS / "ComfyUI", sys.executable)
        # The real one holds some 600 MiB with nothing loaded.
        self._megapixels = 96 if real else 4
        self.image_bytes = self._megapixels * 12 * 2**20
        (host.folder / "custom_nodes").mkdir()
        flags = ["--cpu", "--disable-api-nodes", f"--base-directory={host.folder}", "--database-url=sqlite:///:memory:"]
        super().__init__(host, ["env", "-C", folder, python, "main.py", *flags], "/history")

    @property
    def held_bytes(self):
        return private_bytes(self.process.pid)

    def draws(self):
        """Whether a prompt succeeds. It needs no model, and leaves its image in the cache."""
        image = {"width": 1024, "height": 1024, "batch_size": self._megapixels, "color": 1}
        nodes = {
            "1": {"class_type": "EmptyImage", "inputs": image},
            "2": {"class_type": "GetImageSize", "inputs": {"image": ["1", 0]}},
            "3": {"class_type": "PreviewAny", "inputs": {"source": ["2", 0]}},
        }
        prompt_id = self.request("/prompt", {"prompt": nodes})["prompt_id"]
        return until(lambda: self.request("/history").get(prompt_id))["status"]["status_str"] == "success"
