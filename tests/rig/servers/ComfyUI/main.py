"""Stands in for ComfyUI 0.3.64. A prompt's first node makes an image, which stays in the cache."""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", type=int)
cache, history = {}, {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(history)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/free":
            if body.get("free_memory"):
                cache.clear()
            self.answer(None)
        else:
            size = body["prompt"]["1"]["inputs"]
            cache["1"] = b"x" * (size["width"] * size["height"] * size["batch_size"] * 12)
            prompt_id = str(len(history))
            history[prompt_id] = {"status": {"status_str": "success"}}
            self.answer({"prompt_id": prompt_id})

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"" if content is None else json.dumps(content).encode())


HTTPServer(("127.0.0.1", parser.parse_known_args()[0].port), Handler).serve_forever()
