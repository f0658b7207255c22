"""Serves /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from pipeline.model.base import StowageError


@contextmanager
def serving(host: str, port: int, probes: Mapping[str, Callable[[], list[str]]]) -> Iterator[None]:
    """Each probe gives its reasons for failing."""

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path in probes:
                reasons = probes[path]()
                self.send_response(503 if reasons else 200)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.end_headers()
                self.wfile.write("".join(f"{line}\n" for line in reasons or ["ok"]).encode())
            else:
                self.send_error(404)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise StowageError(f"metrics cannot be served on {host}:{port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
