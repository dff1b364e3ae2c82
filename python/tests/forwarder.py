import contextlib
import math
import socket
import threading


class Forwarder(contextlib.AbstractContextManager):
    """A TCP proxy on loopback that counts bytes in both directions. After `most` bytes it cuts every connection."""

    def __init__(self, address, most=math.inf):
        self.target, self.carried = address, 0
        self._most, self._lock = most, threading.Lock()
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *_):
        self._cut(self._sockets)
        for each in self._sockets:
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._sockets.append(client := self._sockets[0].accept()[0])
                self._sockets.append(server := socket.socket())
                host, port = self.target.split(":")
                server.connect_ex((host, int(port)))
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while self.carried < self._most and (data := source.recv(1 << 20)):
                with self._lock:
                    self.carried += len(data)
                sink.sendall(data)
        self._cut([source, sink] if self.carried < self._most else self._sockets)

    @staticmethod
    def _cut(sockets):
        for each in list(sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
