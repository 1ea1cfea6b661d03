"""An MCP server that injects faults: `mcp_server.py NAME` on stdio, or `mcp_server.py NAME PORT` over HTTP.

It writes each call to NAME.calls, and refuses to start while NAME.down exists. Some names select a fault:
`endless` lists for ever, `mute` never answers, `slow` takes 7 s to start, and `old` dies on the probe.
"""

import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAME = sys.argv[1]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "additionalProperties": False}
PAGES = [["search", "dotted.name", "dotted_name"], ["x" * 100, "hang", "die"], ["write", "forget", "orders"]]
sessions: set[str] = set()
# How a lost session is refused: the status, the form of the body, and the words.
refusal = ["404", "page", "gone"]


def note(what: str) -> None:
    with Path(f"{NAME}.calls").open("a") as calls:
        print(what, file=calls)


def listing(cursor: str | None) -> dict:
    page = int(cursor or 0)
    tools = [{"name": n, "inputSchema": SCHEMA, "annotations": {"readOnlyHint": n != "write"}} for n in PAGES[page]]
    if NAME == "endless":
        return {"tools": tools, "nextCursor": "0"}
    return {"tools": tools} | ({"nextCursor": str(page + 1)} if page + 1 < len(PAGES) else {})


def call(name: str, arguments: dict) -> dict | None:
    note(name)
    if arguments.get("text") == "dense":
        return {"content": [], "structuredContent": {"rows": [{"a": 0}] * 800_000}}
    if name == "die":
        os._exit(1)
    if name == "forget":
        sessions.clear()
        refusal[:] = arguments.get("text", "404 page gone").split()
    if arguments.get("text") == "where":
        place = f"{Path.cwd().name} {os.environ.get('WORD')}"
        return {"content": [{"type": "text", "text": ""}], "structuredContent": {"place": place}}
    orders = [{"id": n, "customer": f"customer {n % 40}", "total": n % 97} for n in range(1000)]
    text = json.dumps(orders) if name == "orders" else f"{NAME} ran {name}"
    return None if name == "hang" else {"content": [{"type": "text", "text": text}]}


def answer(message: dict) -> dict | None:
    reply, params = {"jsonrpc": "2.0", "id": message.get("id")}, message.get("params", {})
    match message["method"]:
        case "initialize":
            about = {"name": NAME, "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        case "server/discover" if NAME == "old":
            note("probed")
            os._exit(1)
        case "tools/call" if params.get("arguments", {}).get("text") == "refuse":
            note("refuse")
            return reply | {"error": {"code": -32000, "message": "no such browser session"}}
        case "tools/list":
            result = listing(params.get("cursor"))
        case "tools/call":
            result = call(params["name"], params.get("arguments", {}))
        case "notifications/cancelled":
            return note("cancelled")
        case _:
            return reply | {"error": {"code": -32601, "message": "no such method"}} if "id" in message else None
    return result and reply | {"result": result}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session = self.headers["mcp-session-id"]
        if self.path == "/sse":
            return self.send_error(405)
        if self.headers["x-key"] not in (None, "right-key"):
            return self.send(401, "text/plain", f"{self.headers['x-key']} is no key for {self.path}")
        if message["method"] == "initialize":
            sessions.add(session := uuid.uuid4().hex)
        if session and session not in sessions:
            return self.refuse(message)
        reply = answer(message)
        self.send_response(200 if reply else 202)
        self.send_header("content-type", "application/json")
        if session:
            self.send_header("mcp-session-id", session)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() if reply else b"")

    def refuse(self, message: dict) -> None:
        status, form, words = refusal
        if form == "page":
            return self.send(int(status), "text/html", words)
        ids = {"anonymous": None, "misnamed": "server-error"}
        error = {"code": -32000, "message": words}
        body = json.dumps({"jsonrpc": "2.0", "id": ids.get(form, message.get("id")), "error": error})
        if form == "event":
            return self.send(int(status), "text/event-stream", f"data: {body}\n\n")
        return self.send(int(status), "application/json", body)

    def send(self, status: int, kind: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.send_error(405)

    def log_message(self, *_: object) -> None:
        pass


if Path(f"{NAME}.down").exists():
    sys.exit(1)
if NAME == "mute":
    sys.stdin.read()
if NAME == "slow":
    time.sleep(7)
if len(sys.argv) > 2:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
for line in sys.stdin:
    if reply := answer(json.loads(line)):
        print(json.dumps(reply), flush=True)
