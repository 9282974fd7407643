"""A loopback TCP proxy: one stable address in front of a server that can be replaced."""

import socket
import threading
from contextlib import suppress
from typing import Self

from deploy.services.server import LOOPBACK


class TcpProxy:
    """Forwards connections from `port` to `target_port` for the duration of a `with` block.

    Setting `target_port` redirects new connections only. Established ones stay on the old target, as they do when a
    DNS record or a Kubernetes Service changes.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self._forwarding = threading.Event()
        self._forwarding.set()

    def pause(self) -> None:
        """Stop forwarding data until `resume`. Connections stay open."""
        self._forwarding.clear()

    def resume(self) -> None:
        self._forwarding.set()

    def _accept_connections(self) -> None:
        with suppress(OSError):  # __exit__ shut the listener down
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve_connection, args=[client], daemon=True).start()

    def _serve_connection(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection((LOOPBACK, self.target_port)) as target:
            replies = threading.Thread(target=self._copy_stream, args=[target, client], daemon=True)
            replies.start()
            self._copy_stream(client, target)
            replies.join()

    def _copy_stream(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self._forwarding.wait()
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.resume()
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
