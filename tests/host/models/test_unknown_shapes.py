"""A daemon whose answers this release does not know. No real one gives these, so a script stands in."""

import sys

import pytest

from tests.rig.host import CRITICAL
from tests.rig.waiting import until

DAEMON = """
import http.server, subprocess, sys
answer, *child = sys.argv[2:]
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(answer.encode())
    do_POST = do_GET
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
subprocess.Popen(open(child[0]).read().splitlines())
server.serve_forever()
"""
OK = "HTTP/1.0 200 OK\r\n\r\n"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (OK + '{"data": []}', "shape"),
        (OK + '{"models": [{"name": 7, "digest": "d"}]}', "shape"),
        (OK + "<html>", "not JSON"),
        (OK + '{"models": []}', "has not listed it"),
        ("SSH-2.0", "cannot be reached"),
    ],
)
def test_a_model_stays_when_its_daemon_cannot_be_understood(host, start_agent, answer, cause):
    (host.folder / "daemon").mkdir()
    (host.folder / "daemon/ollama").write_text(DAEMON)
    (host.folder / "child").write_text("\n".join(host.argv("runner", "--model", "weights", program="ollama")))
    daemon = host.start([sys.executable, host.folder / "daemon/ollama", "serve", answer, host.folder / "child"])
    host.kernel.show(daemon.pid)
    child = host.child_of(daemon)
    host.workload("prod", evictionProtection=True)
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled")
    agent.await_skip("api_error")
    until(lambda: any(cause in note for note in agent.status()["notes"]))
    assert child.status() == "sleeping"
