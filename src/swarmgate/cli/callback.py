"""The loopback address to which a browser brings a provider's answer (RFC 8252, section 7.3)."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from queue import Empty, SimpleQueue
from socketserver import ThreadingTCPServer
from threading import Thread
from urllib.parse import parse_qsl

from swarmgate.errors import SwarmgateError

_PATH = "/callback"


class _Page(BaseHTTPRequestHandler):
    server: "LoginCallback"

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        answer = dict(parse_qsl(query))
        is_ours = path == _PATH and answer.get("state") == self.server.state  # Any web page can call this port.
        with suppress(OSError):
            self.send_response(200 if is_ours else 404)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this page. The terminal has the result." if is_ours else b"Not found.")
        if is_ours:
            self.server.answers.put(answer)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, because the request line holds the authorization code."""


class LoginCallback(ThreadingTCPServer):
    """A server that waits for one login. It is threaded, as a browser opens connections on which it sends nothing."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Page)
        except OSError as error:
            raise SwarmgateError(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from None
        self.uri = f"http://127.0.0.1:{self.server_address[1]}{_PATH}"
        self.state = ""
        self.answers: SimpleQueue[dict[str, str]] = SimpleQueue()

    def expect(self, state: str) -> None:
        self.state = state
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def wait(self, seconds: float) -> dict[str, str]:
        try:
            return self.answers.get(timeout=seconds)
        except Empty:
            raise SwarmgateError("The browser did not come back in time (limits.login_wait).") from None
        finally:
            self.shutdown()
