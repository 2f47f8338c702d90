"""A proxy on loopback before an S3 server, which counts calls and can delay or spoil each of them.

The benchmark uses it to add a network's latency, and the tests to play a bad network.
"""

import enum
import fcntl
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

PIPE_BYTES = 1 << 20
LONGEST_HEAD = 1 << 16
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class Fate(enum.Enum):
    """What becomes of a call."""

    PASS = enum.auto()
    #: The server never sees it, and the connection is closed.
    DROP = enum.auto()
    #: The proxy answers as a server that has too much to do.
    THROTTLE = enum.auto()
    #: The server does it, and the connection is closed in place of its reply.
    LOSE_REPLY = enum.auto()
    #: The server does it, and the reply's last byte is missing.
    CUT_REPLY = enum.auto()


@dataclass
class Call:
    method: str
    #: The path, with its query.
    target: str
    #: Under their names in lower case. A judge may change them.
    headers: dict[str, str]

    def head(self) -> bytes:
        lines = [f"{self.method} {self.target} HTTP/1.1", *(f"{name}: {value}" for name, value in self.headers.items())]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


#: Is asked before each call goes on, on a thread of that call's own. It delays a call by taking its time.
Judge = Callable[[Call], Fate]


def delaying(seconds: float) -> Judge:
    def judge(_: Call) -> Fate:
        time.sleep(seconds)
        return Fate.PASS

    return judge


class Proxy(socketserver.ThreadingTCPServer):
    """Runs for the length of a `with` block."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, endpoint: str, judge: Judge = lambda _: Fate.PASS) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        server = urlsplit(endpoint)
        if server.hostname != "127.0.0.1" or server.port is None:
            raise ValueError("the server must be on loopback")
        self.behind = (server.hostname, server.port)
        self.judge = judge
        self.calls: list[Call] = []
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Connection(socketserver.BaseRequestHandler):
    server: Proxy
    request: socket.socket

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.behind) as behind:
            for end in [self.request, behind]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The thread may outlive this call, and the number of a closed socket goes to the next connection.
            own_ends = [behind.dup(), self.request.dup()]
            threading.Thread(target=pass_replies, args=own_ends, daemon=True).start()
            try:
                while (call := read_call(self.request)) and self.serve(call, behind):
                    pass
            finally:
                behind.shutdown(socket.SHUT_RDWR)

    def serve(self, call: Call, behind: socket.socket) -> bool:
        """Gives whether the connection goes on."""
        self.server.calls.append(call)
        length = int(call.headers.get("content-length", 0))
        # A short body is taken first, so that a delayed call arrives even if its client has died.
        body = receive(self.request, length) if length <= LONGEST_HEAD and "expect" not in call.headers else b""
        fate = self.server.judge(call)
        if fate is Fate.PASS:
            behind.sendall(call.head() + body)
            move(self.request, behind, length - len(body))
            return True
        body += receive(self.request, length - len(body))
        if fate is Fate.THROTTLE:
            self.request.sendall(b"HTTP/1.1 503 Slow Down\r\ncontent-length: %d\r\n\r\n%s" % (len(SLOW_DOWN), SLOW_DOWN))
            return True
        if fate is not Fate.DROP:
            reply = self.whole_reply(call, body)
            self.request.sendall(reply[:-1] if fate is Fate.CUT_REPLY else b"")
        self.request.shutdown(socket.SHUT_RDWR)
        return False

    def whole_reply(self, call: Call, body: bytes) -> bytes:
        last_call = Call(call.method, call.target, call.headers | {"connection": "close"})
        with socket.create_connection(self.server.behind) as behind, behind.makefile("rb") as reply:
            behind.sendall(last_call.head() + body)
            return reply.read()


def pass_replies(server: socket.socket, client: socket.socket) -> None:
    with suppress(OSError), server, client:
        move(server, client, 1 << 62)
        client.shutdown(socket.SHUT_RDWR)


def read_call(client: socket.socket) -> Call | None:
    """Reads the head of the next call, and nothing of its body."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        waiting = client.recv(LONGEST_HEAD, socket.MSG_PEEK)
        if not waiting:
            return None
        end = (head + waiting).find(b"\r\n\r\n")
        head += receive(client, len(waiting) if end < 0 else end + 4 - len(head))
    first, *lines = head.decode("latin-1").strip().split("\r\n")
    method, target, _ = first.split(" ")
    pairs = (line.split(":", 1) for line in lines)
    return Call(method, target, {name.lower(): value.strip() for name, value in pairs})


def receive(source: socket.socket, length: int) -> bytes:
    received = source.recv(length, socket.MSG_WAITALL) if length else b""
    if len(received) < length:
        raise ConnectionError("the client has gone")
    return received


def move(source: socket.socket, target: socket.socket, length: int) -> None:
    """Moves up to so many bytes within the kernel, so that the proxy takes little of the processors."""
    if length == 0:
        return
    reading, writing = os.pipe()
    try:
        with suppress(OSError):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        while length > 0 and (count := os.splice(source.fileno(), writing, min(length, PIPE_BYTES))):
            length -= count
            while count > 0:
                count -= os.splice(reading, target.fileno(), count)
    finally:
        os.close(reading)
        os.close(writing)
