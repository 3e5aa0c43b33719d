"""The parts of GitHub's and GitLab's REST APIs that samebuild calls, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "the-token"
REPOSITORY = "lab/kernels"
BOT = {"id": 9, "login": "github-actions[bot]"}
PERSON = {"id": 1, "login": "someone"}
_REQUEST = rf"(?:/repos/{REPOSITORY}/(?:pulls|issues)|/projects/5/merge_requests)/7"


class StandInApi(ThreadingHTTPServer):
    """Pull request 7, and workflow runs by id. Lists come two items to a page."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.head, self.comments, self.cancelled = "", [], []
        self.jobs = {}
        """For each run, a list of its jobs as each request is to find them. The last one stays."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add_comment(self, body, author):
        self.comments.append({"id": len(self.comments), "body": body, "user": author, "author": author})

    def answer(self, method, path, body):
        """The content, and the key under which a list is sent."""
        if body and len(body["body"]) > 65_536:
            return None
        line = f"{method} {path}"
        if line == "GET /user":
            return BOT, None
        if re.fullmatch(f"GET {_REQUEST}", line):
            return {"sha": self.head, "head": {"sha": self.head}}, None
        if re.fullmatch(f"GET {_REQUEST}/(comments|notes)", line):
            return self.comments, None
        if re.fullmatch(f"POST {_REQUEST}/(comments|notes)", line):
            self.add_comment(body["body"], BOT)
            return self.comments[-1], None
        if match := re.fullmatch(rf"(?:PATCH /repos/{REPOSITORY}/issues/comments|PUT {_REQUEST}/notes)/(\d+)", line):
            self.comments[int(match[1])]["body"] = body["body"]
            return self.comments[int(match[1])], None
        if line == f"GET /repos/{REPOSITORY}/actions/runs":
            return [{"id": run} for run in self.jobs], "workflow_runs"
        if match := re.fullmatch(rf"GET /repos/{REPOSITORY}/actions/runs/(\d+)/jobs", line):
            return self.jobs[int(match[1])][0], "jobs"
        if match := re.fullmatch(rf"POST /repos/{REPOSITORY}/actions/runs/(\d+)/cancel", line):
            self.cancelled.append(int(match[1]))
            return {}, None
        return None


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_error(403)
        if not (answer := self.server.answer(self.command, url.path, body)):
            return self.send_error(422)
        content, key = answer
        self.send_response(200)
        if isinstance(content, list):
            page = int(parse_qs(url.query).get("page", [1])[0])
            if len(content) > 2 * page:
                self.send_header("Link", f'<{self.server.url}{url.path}?page={page + 1}>; rel="next"')
            elif key == "jobs" and len(moments := self.server.jobs[int(url.path.split("/")[-2])]) > 1:
                moments.pop(0)
            content = content[2 * page - 2 : 2 * page]
        self.end_headers()
        return self.wfile.write(json.dumps({key: content} if key else content).encode())

    do_GET = do_POST = do_PATCH = do_PUT = respond

    def log_message(self, *_):
        pass
