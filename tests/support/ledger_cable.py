"""A relay to the tests' PostgreSQL, which cuts off those who connect through it and nobody else."""

import select
import socket
import threading
from contextlib import suppress


class Cable:
    def __init__(self, url):
        self._server = url.host, url.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self._peers, self._ignored = {}, []
        self._lock, self._state = threading.Lock(), "whole"
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def cut(self, silently=False):
        """The server sees its connections end. `silently`, the client only stops getting answers."""
        with self._lock:
            self._state = "silent" if silently else "cut"
            for end in self._peers:
                if silently and end.getsockname() == self._listener.getsockname():
                    self._ignored.append(end)
                else:
                    end.close()
            self._peers.clear()

    def mend(self):
        with self._lock:
            self._state = "whole"
            while self._ignored:
                self._ignored.pop().close()

    def close(self):
        self.cut()
        self.mend()
        self._state = "closed"
        self._thread.join()
        self._listener.close()

    def _relay(self):
        while self._state != "closed":
            with suppress(OSError, ValueError):  # a socket was closed meanwhile
                for end in select.select([self._listener, *self._peers], [], [], 0.01)[0]:
                    with self._lock:
                        self._accept() if end is self._listener else self._pass_on(end)

    def _accept(self):
        client, _ = self._listener.accept()
        if self._state == "whole":
            server = socket.create_connection(self._server)
            self._peers |= {client: server, server: client}
        elif self._state == "silent":
            self._ignored.append(client)
        else:
            client.close()

    def _pass_on(self, end):
        if other := self._peers.get(end):
            with suppress(OSError):
                if data := end.recv(65536):
                    other.sendall(data)
                    return
            for each in (end, other):
                self._peers.pop(each).close()
