"""An HTTP/2 server on loopback, with or without TLS. A request's model names its answer."""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .sdks import NO_TLS, OWN_KEY, chunk, httpx, sse

WHOLE = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "ab"}, "finish_reason": "stop"}]}
Setting = h2.settings.SettingCodes


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return path


class Connection(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.bodies, self.answers = server, {}, {}
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.dead = self.ended = False

    def connection_made(self, transport):
        self.transport, server = transport, self.server
        server.connections.append(self)
        self.h2.initiate_connection()
        self.h2.update_settings(
            {Setting.MAX_CONCURRENT_STREAMS: server.max_streams, Setting.INITIAL_WINDOW_SIZE: server.window}
        )
        self.h2.increment_flow_control_window(2**30)
        self.flush()

    def connection_lost(self, error):
        self.ended = True

    def flush(self):
        if not (self.dead or self.transport.is_closing()):
            self.transport.write(self.h2.data_to_send())

    def data_received(self, data):
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.DataReceived):
                self.bodies.setdefault(event.stream_id, bytearray()).extend(event.data)
            elif isinstance(event, h2.events.StreamEnded):
                body = json.loads(self.bodies.pop(event.stream_id))
                self.server.requests.append(body["model"])
                self.answers[event.stream_id] = asyncio.ensure_future(self.answer(event.stream_id, body))
            elif isinstance(event, h2.events.StreamReset):
                self.server.resets.append(event.stream_id)
        self.flush()

    async def answer(self, number, body):
        """The models: "quick"; "late" and "paused", which wait for "release"; "silent", "stalled" and "trickle"."""
        model, stream = body["model"], body.get("stream")
        if model == "release":
            self.server.released.set()
            self.server.released = asyncio.Event()

        def send(*events, end=False):
            self.h2.send_data(number, b"".join(sse(*events)) if stream else b" ", end_stream=end)
            self.flush()

        with suppress(h2.exceptions.ProtocolError):  # the client has left
            await self.wait(model == "late", model == "silent")
            kind = "text/event-stream" if stream else "application/json"
            self.h2.send_headers(number, [(":status", "200"), ("content-type", kind)])
            send(chunk("a"))
            await self.wait(model == "paused", model == "stalled")
            while model == "trickle":
                send(chunk("a"))
                await asyncio.sleep(0.01)
            if not stream:
                self.h2.send_data(number, json.dumps(WHOLE).encode())
            send(chunk("b", "stop"), "[DONE]", end=True)

    async def wait(self, for_release, for_ever):
        if for_release or for_ever:
            await (asyncio.Event() if for_ever else self.server.released).wait()


class Server:
    def __init__(self, certificate, max_streams, window):
        self.certificate, self.max_streams, self.window = certificate, max_streams, window
        self.connections, self.requests, self.resets = [], [], []
        self.released, self.stopping, self.ready = asyncio.Event(), asyncio.Event(), threading.Event()

    async def run(self):
        self.loop, tls = asyncio.get_running_loop(), None
        if self.certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(self.certificate)
            tls.set_alpn_protocols(["h2"])
        listener = await self.loop.create_server(lambda: Connection(self), "127.0.0.1", 0, ssl=tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        self.ready.set()
        await self.stopping.wait()
        listener.close()
        for connection in self.connections:
            connection.transport.abort()
        await asyncio.sleep(0)

    def soon(self, action):
        self.loop.call_soon_threadsafe(action)

    def release(self):
        self.soon(self.released.set)

    def client(self, sdk, **options):
        tls = ssl.create_default_context(cafile=self.certificate) if self.certificate else NO_TLS
        kind = httpx.Client if sdk.sync else httpx.AsyncClient
        http = kind(http1=bool(self.certificate), http2=True, verify=tls)
        return type(sdk.bare())(base_url=self.url, api_key=OWN_KEY, http_client=http, **options)


@contextmanager
def serve_http2(certificate=None, max_streams=100, window=2**30):
    server = Server(certificate, max_streams, window)
    thread = threading.Thread(target=asyncio.run, args=[server.run()], daemon=True)
    thread.start()
    server.ready.wait()
    try:
        yield server
    finally:
        server.soon(server.stopping.set)
        thread.join()
