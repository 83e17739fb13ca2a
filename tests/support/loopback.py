"""A real HTTP server on loopback, for what only sockets can show. It plays a script, or whatever a function writes."""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf

import tryspan


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        server = self.server
        server.connections.append(self.connection)
        with suppress(OSError):
            super().handle()
        server.ended.append(self.connection)

    def do_POST(self):
        self.content = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        self.server.answer(self)

    do_GET = do_POST

    def log_message(self, *_):
        pass

    def head(self, status=200, headers=None):
        self.send_response_only(status)
        for name, value in {
            "content-type": "application/json",
            **(headers or {}),
            "transfer-encoding": "chunked",
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def piece(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def pause(self, seconds):
        if self.server.stopping.wait(seconds):
            raise OSError("the server is stopping")

    def hang(self):
        """Until the client goes away."""
        self.close_connection = True
        self.connection.recv(1)

    def play(self, script, end=True):
        headers = {name.lower(): value for name, value in self.headers.items()}
        key = headers.get("x-goog-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        playback = tryspan.drive(
            script.play(self.command, self.server.url + self.path, self.content, headers, key, inf, True)
        )
        self.head(playback.status, playback.headers)
        while data := tryspan.drive(playback.read(inf)):
            self.piece(data)
        if end:
            self.piece(b"")


@contextmanager
def serve(answer):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answer = answer
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.connections, server.ended, server.requests = [], [], []
    server.stopping = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
    try:
        yield server
    finally:
        server.stopping.set()
        server.shutdown()
        for connection in server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        server.server_close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
