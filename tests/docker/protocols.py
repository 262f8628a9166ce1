"""The gRPC and WebSocket server and clients of protocols.rs. The first argument names the function to run."""

import os
import queue
import signal
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from websockets.sync.client import connect
from websockets.sync.server import ServerConnection
from websockets.sync.server import serve as serve_websockets

SITE = "shop.test"
LARGE = bytes(range(256)) * 8192
# A client gives up after this many calls, even if its test hangs.
CALLS_MAX = 5000
TIMEOUT = 60


def serve(version: str) -> None:
    """Serves gRPC on port 50051 and WebSockets on port 8765, and dies at once on SIGTERM."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))

    def slow(request: bytes, context: grpc.ServicerContext) -> bytes:
        time.sleep(0.05)
        return version.encode()

    def refuse(request: bytes, context: grpc.ServicerContext) -> bytes:
        context.set_trailing_metadata((("reason", "sold-out"),))
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, "no stock")

    def echo(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        yield from requests

    def echo_messages(connection: ServerConnection) -> None:
        for message in connection:
            connection.send(message)

    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Slow": grpc.unary_unary_rpc_method_handler(slow),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
        "Echo": grpc.stream_stream_rpc_method_handler(echo),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("test.Shop", methods)])
    server.add_insecure_port("0.0.0.0:50051")
    server.start()
    with serve_websockets(echo_messages, "0.0.0.0", 8765, max_size=None) as websockets:
        websockets.serve_forever()


def channel(port: str, root: str | None = None) -> grpc.Channel:
    """Connects to loopback, with TLS if there is a root to trust. No call is retried."""
    options: list[tuple[str, int | str]] = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    if root is None:
        return grpc.insecure_channel(f"127.0.0.1:{port}", options)
    options.append(("grpc.ssl_target_name_override", SITE))
    return grpc.secure_channel(f"127.0.0.1:{port}", grpc.ssl_channel_credentials(Path(root).read_bytes()), options)


def call(connection: grpc.Channel, method: str) -> bytes:
    stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = connection.unary_unary(f"/test.Shop/{method}")
    return stub(b"", timeout=TIMEOUT)


def grpc_calls(port: str, root: str | None = None) -> None:
    """Checks a status with its trailers, and a stream whose every answer comes before the next request."""
    with channel(port, root) as connection:
        try:
            call(connection, "Refuse")
        except grpc.RpcError as error:
            assert (error.code(), error.details()) == (grpc.StatusCode.FAILED_PRECONDITION, "no stock"), error
            assert "sold-out" in str(error.trailing_metadata()), error
        else:
            raise AssertionError("the call was not refused")

        requests: queue.Queue[bytes] = queue.Queue()
        stub: grpc.StreamStreamMultiCallable[bytes, bytes] = connection.stream_stream("/test.Shop/Echo")
        answers = iter(stub(iter(requests.get, b"end"), timeout=TIMEOUT))
        for message in [b"one", LARGE, b"three"]:
            requests.put(message)
            assert next(answers) == message
        requests.put(b"end")
        assert list(answers) == []


def grpc_load(port: str, done: str) -> None:
    """Calls on one channel until the file `done` exists, and prints the version that gives each answer."""
    with channel(port) as connection:
        for _ in range(CALLS_MAX):
            print(call(connection, "Slow").decode(), flush=True)
            if Path(done).exists():
                return
    raise AssertionError("the test has not ended")


def websocket(port: str, root: str, done: str) -> None:
    """Keeps one WebSocket over TLS open, and checks its echo until the file `done` exists."""
    stream = socket.create_connection(("127.0.0.1", int(port)))
    context = ssl.create_default_context(cafile=root)
    with connect(f"wss://{SITE}/chat", sock=stream, ssl=context, max_size=None) as connection:
        connection.send(LARGE)
        assert connection.recv(TIMEOUT) == LARGE
        print("open", flush=True)
        for number in range(CALLS_MAX):
            is_last = Path(done).exists()
            connection.send(f"grüße {number}")
            assert connection.recv(TIMEOUT) == f"grüße {number}"
            if is_last:
                return
            time.sleep(0.05)
    raise AssertionError("the test has not ended")


if __name__ == "__main__":
    functions: list[Callable[..., None]] = [serve, grpc_calls, grpc_load, websocket]
    {function.__name__: function for function in functions}[sys.argv[1]](*sys.argv[2:])
