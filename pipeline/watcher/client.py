"""A thin client of the Kubernetes API: raw JSON, with a time limit on every call.

The official library finds the server and the credentials. Its models, watches and retries are not used.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import RESTClientObject

from pipeline.model.base import StowageError
from pipeline.model.ports import ApiError, Json

CONNECT_SECONDS = 5.0
READ_SECONDS = 30.0
_CONNECTIONS = 64  # kept open: a watch for each kind, and the actuator's threads


class KubeClient:
    """It may be shared between threads."""

    def __init__(self, configure: Callable[[], Configuration]) -> None:
        self._configure = configure
        self._open()

    def _open(self) -> None:
        settings = self._configure()
        settings.keep_alive, settings.connection_pool_maxsize = True, _CONNECTIONS
        self.server: str = settings.host.rstrip("/")
        self._connection = settings, RESTClientObject(settings).pool_manager

    def call(self, method: str, path: str, body: Json | None = None, query: Mapping[str, str] | None = None) -> Json:
        """PATCH is a JSON merge patch. Raises ApiError."""
        try:
            return msgspec.json.decode(self.read(method, path, body, query), type=Json)
        except msgspec.DecodeError:
            raise ApiError(0, f"{self.server} did not answer {method} {path} as Kubernetes would") from None

    def read(self, method: str, path: str, body: Json | None = None, query: Mapping[str, str] | None = None) -> bytes:
        with self.open(method, path, body, query) as response:
            return response.read()

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        read_seconds: float = READ_SECONDS,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A response that is not read yet. A connection that breaks within the block raises ApiError too."""
        url = f"{self.server}{path}?{urlencode(query or {})}".removesuffix("?")
        try:
            response = self._send(method, url, body, read_seconds)
            if response.status == 401:  # the library never renews certificates from a plugin, nor a tokenFile
                response.drain_conn()
                self._open()
                response = self._send(method, url, body, read_seconds)
            try:
                if response.status >= 300:
                    raise ApiError(response.status, _refusal(response))
                yield response
            finally:
                response.close()  # a connection that was read to the end is back in the pool already
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise ApiError(0, f"no answer from the API server at {self.server}: {cause}") from error

    def _send(self, method: str, url: str, body: Json | None, read_seconds: float) -> urllib3.BaseHTTPResponse:
        settings, pool = self._connection
        headers = {
            "Accept": "application/json, */*",
            "Accept-Encoding": "identity" if "watch=" in url else "gzip",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": "stowage",
        }
        if token := settings.get_api_key_with_prefix("BearerToken", alias="authorization"):
            headers["Authorization"] = token
        return pool.urlopen(
            method,
            url,
            body=None if body is None else msgspec.json.encode(body),
            headers=headers,
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=read_seconds),
            retries=False,
            redirect=False,
            preload_content=False,
        )


class _Status(msgspec.Struct):
    message: str


def _refusal(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return msgspec.json.decode(response.read(), type=_Status).message
    except msgspec.DecodeError:
        return f"the API server answered {response.status} {response.reason}"


def connect(kubeconfig: str | Path | None = None, context: str | None = None) -> KubeClient:
    """Finds the cluster as kubectl does: the given file, KUBECONFIG, ~/.kube/config, and last the pod's own account."""
    named = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    files = named or str(Path("~/.kube/config").expanduser())
    has_file = any(Path(file).expanduser().is_file() for file in files.split(os.pathsep))
    if not has_file and (named or context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise StowageError(f"there is no kubeconfig at {files}; name one with --kubeconfig")

    def configure() -> Configuration:
        settings = Configuration()
        loaders: Any = config  # they have no annotations
        try:
            if has_file:
                loaders.load_kube_config(files, context, settings, persist_config=False)
            else:
                loaders.load_incluster_config(settings)
        except config.ConfigException as error:
            raise StowageError(f"cannot use {files if has_file else 'the service account'}: {error}") from None
        except Exception as error:  # whatever a malformed file provokes; its text may quote a credential
            raise StowageError(f"{files} cannot be read as a kubeconfig ({type(error).__name__})") from None
        return settings

    return KubeClient(configure)
