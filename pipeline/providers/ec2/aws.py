"""The one way to AWS. Every call names its IAM action, which is how a test holds infra/iam to the code."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.session
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from pipeline.model.base import StowageError
from pipeline.model.ports import Json, TransientError

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=40,  # longer than the queue's long poll
    max_pool_connections=32,
    user_agent_extra="stowage",
)
_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "EC2ThrottledException", "RequestExpired"}
_PRICING_REGIONS = {"ap": "ap-south-1", "cn": "cn-northwest-1", "eu": "eu-central-1"}  # it is served from few


class AwsError(TransientError):
    def __init__(self, message: str, code: str = "", refused: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.refused = refused  # AWS understood the request and would turn it down again


class Aws:
    def __init__(self, region: str | None = None) -> None:
        with _translated("reading the AWS configuration"):
            settings = botocore.session.get_session()
            attempts = settings.get_config_variable("max_attempts") or 6
            self._session = boto3.Session(region_name=region, botocore_session=settings)
        self._config = _CONFIG.merge(Config(retries={"mode": "standard", "total_max_attempts": attempts}))
        if not self._session.region_name:
            raise StowageError("no AWS region is set: pass --region, or set AWS_DEFAULT_REGION")
        self.region: str = self._session.region_name
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()  # clients are thread-safe, but making them is not

    def client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                region = _PRICING_REGIONS.get(self.region[:2], "us-east-1") if service == "pricing" else self.region
                self._clients[service] = self._session.client(service, region_name=region, config=self._config)
            return self._clients[service]

    def call(self, action: str, **parameters: Any) -> Json:
        service, operation = action.split(":")
        with _translated(action):
            answer: Json = getattr(self.client(service), xform_name(operation))(**parameters)
            return answer

    def collect(self, action: str, field: str, **parameters: Any) -> list[Any]:
        """One field of every page."""
        service, operation = action.split(":")
        with _translated(action):
            pages = self.client(service).get_paginator(xform_name(operation)).paginate(**parameters)
            return [item for page in pages for item in page.get(field, ())]


def filters(wanted: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": values} for name, values in wanted.items()]


def tag_list(tags: dict[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        detail = error.response.get("Error", {})
        code, status = detail.get("Code", ""), error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        refused = 400 <= status < 500 and status != 429 and code not in _THROTTLED
        raise AwsError(
            f"{action} failed: {code}: {' '.join(detail.get('Message', '').split())[:300]}", code, refused
        ) from error
    except BotoCoreError as error:
        raise AwsError(f"{action} failed: {error}") from error
