"""As much of a W&B server as the real client needs to log runs, on the loopback address."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(lambda: {"history": [], "summary": {}, "files": {}, "artifacts": [], "exit_code": None})
        self.is_down = False
        self.fails_after = None  # the name of the last operation that it answers

    def environment(self):
        """What a user who is logged in to this server has."""
        return {"WANDB_MODE": "online", "WANDB_BASE_URL": self.url, "WANDB_API_KEY": "0" * 40}

    def answer(self, operation, variables):
        given = variables.get("input") or variables
        self.is_down |= operation == self.fails_after
        if operation == "Viewer":
            return {"viewer": {"id": "1", "entity": "lab", "username": "lab", "teams": {"edges": []}}}
        if operation == "UpsertBucket":
            run = self.runs[given["name"]]
            run |= {
                key: value for key, value in given.items() if value is not None and key not in run.keys() - {"config"}
            }
            project = {"id": "1", "name": run.get("project", "scnn"), "entity": {"id": "1", "name": "lab"}}
            bucket = {"id": given["name"], "name": given["name"], "displayName": run.get("displayName")}
            return {"upsertBucket": {"bucket": bucket | {"project": project}, "inserted": True}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{given['run']}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "ArtifactType":
            return {"project": None}
        if operation == "CreateArtifact":
            self.runs[given["runName"]]["artifacts"].append(given["artifactTypeName"])
            # An artifact that the server says it has already needs no upload.
            artifact = {"id": "1", "digest": given["digest"], "state": "COMMITTED", "artifactSequence": {"id": "1"}}
            return {"createArtifact": {"artifact": artifact}}
        return {}

    def stream(self, run, message):
        for name, chunk in (message.get("files") or {}).items():
            if name == "wandb-history.jsonl":
                run["history"] += map(json.loads, chunk["content"])
            if name == "wandb-summary.json":
                run["summary"] = json.loads(chunk["content"][-1])
        if message.get("complete"):
            run["exit_code"] = message["exitcode"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.server.is_down:
            return self.reply({}, 503)
        if self.path == "/graphql":
            message = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", message["query"])[1]
            return self.reply({"data": self.server.answer(operation, message.get("variables") or {})})
        if self.path.endswith("/file_stream"):
            self.server.stream(self.server.runs[self.path.split("/")[-2]], json.loads(body))
        else:
            run, name = unquote(self.path).removeprefix("/upload/").split("/", 1)
            self.server.runs[run]["files"][name] = body
        return self.reply({})

    do_PUT = do_POST

    def reply(self, contents, status=200):
        body = json.dumps(contents).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
