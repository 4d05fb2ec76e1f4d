"""A store under an S3 prefix. Endpoint, region and credentials are boto3's usual settings."""

import hashlib
import os
import random
import re
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from botocore import exceptions, session
from botocore.config import Config

from orchestrator.errors import BadInput, StoreDown, StoreError, quoted

Result = TypeVar("Result")

_LEAST_TRIES = 3  # Even when no outage is to be waited out.
_LONGEST_PAUSE_SECONDS = 4
_DELETING_THREADS = 16
# 409 means that another writer is at the same key.
_TRANSIENT_STATUSES = (408, 409, 500, 502, 503, 504)
# A server that asks us to slow down, or to try again, is up, so even a command waits for it.
_THROTTLED_SECONDS = 60
_TRY_AGAIN_STATUSES = (500, 503)
_TRY_AGAIN_SECONDS = 30  # SeaweedFS answers so for 15 s after it has started.
_THROTTLED_PAUSE_SECONDS = 1  # The least. Cloudflare R2 takes one write of a key in a second.
_CONNECT_SECONDS = 2
# The time-out for connecting is also the one for sending each block. A body that is larger than a
# socket's buffer has to wait for the link, so it goes through a client with more patience.
_BUFFERED_BYTES = 2**14
_SILENT_SECONDS = 60
_CONFIG = Config(
    retries={"total_max_attempts": 1},  # `_call` retries, and covers a body that breaks off.
    max_pool_connections=64,
    # We have checksums of our own, and some servers know nothing of these.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Store:
    """A `Store` on S3, which waits out an outage for `outage_seconds`."""

    remote = True

    def __init__(self, uri: str, outage_seconds: float) -> None:
        self._bucket, _, prefix = uri[len("s3://") :].partition("/")
        if not re.fullmatch(r"[\w.-]{3,255}", self._bucket):  # Not quoted: it may hold a secret.
            raise BadInput("--store: expected s3://BUCKET/FOLDER; keys go in the environment")
        self._root = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.uri = f"s3://{self._bucket}/{self._root}".rstrip("/")
        self._outage_seconds = outage_seconds
        # Else boto3 asks the cloud's metadata address for keys. `false` allows an instance's role.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        try:
            self._client = _client(_CONNECT_SECONDS, 30 if outage_seconds else 8)
        except (exceptions.BotoCoreError, ValueError) as error:
            cause = str(error).partition(":")[0]
            raise BadInput(f"--store: check the AWS_ variables and files: {cause}") from None
        self._server = urlsplit(self._client.meta.endpoint_url).netloc.rpartition("@")[2]

    @property
    def local(self) -> Path:
        """This store's folder in the user's cache."""
        name = hashlib.sha256(f"{self._server} {self.uri}".encode()).hexdigest()[:16]
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pbrl", name)

    def read(self, key: str) -> bytes | None:
        """Return the object's content, or None if there is no such object."""

        def get() -> bytes:
            return bytes(self._client.get_object(**self._at(key))["Body"].read())

        return self._call("read", key, get, unless="NoSuchKey")

    def read_expected(self, key: str) -> bytes | None:
        """The same as `read`: S3 shows every object from the moment that it is written."""
        return self.read(key)

    def write(self, key: str, data: bytes) -> None:
        """Put the object, replacing what was there."""
        self._call("write", key, lambda: self._put(key, data))

    def create(self, key: str, data: bytes) -> bool:
        """Put the object only if it is absent, and return whether this call made it."""
        mark = {"writer": uuid.uuid4().hex}
        tries = count(1)

        def head() -> Any:
            return self._call(
                "read", key, lambda: self._client.head_object(**self._at(key)), unless="404"
            )

        def put() -> Any:
            # Where writes of one key are throttled, those who have lost need not queue to hear it.
            if next(tries) > 2 and head():
                return None
            return self._put(key, data, Metadata=mark, IfNoneMatch="*")

        if self._call("write", key, put, unless="PreconditionFailed"):
            return True
        # What is there may be our own first try, whose answer was lost.
        return mark["writer"] in (head() or {}).get("Metadata", {}).values()

    def keys(self, prefix: str) -> list[str]:
        """Return the keys of the objects anywhere under a prefix, sorted."""
        found = (entry["Key"][len(self._root) :] for entry in self._list(prefix, "Contents"))
        return sorted(key for key in found if not key.endswith("/"))

    def folders(self, prefix: str) -> list[str]:
        """Return the names that come directly after a prefix and have objects under them."""
        found = self._list(prefix, "CommonPrefixes", Delimiter="/")
        return sorted({entry["Prefix"].split("/")[-2] for entry in found})

    def delete(self, key: str) -> None:
        """Delete the object if it exists."""
        self._call("delete", key, lambda: self._client.delete_object(**self._at(key)))

    def delete_folder(self, prefix: str) -> None:
        """Delete all the objects under a prefix."""
        with ThreadPoolExecutor(_DELETING_THREADS) as threads:
            list(threads.map(self.delete, self.keys(prefix)))

    def size(self, prefix: str) -> int:
        """Return the bytes of all the objects under a prefix."""
        return sum(entry["Size"] for entry in self._list(prefix, "Contents"))

    def hide_secrets(self, folder: str, *, whole: bool) -> None:
        """Do nothing: only those who have the bucket's keys can read an object."""

    @cached_property
    def _patient_client(self) -> Any:
        return _client(_SILENT_SECONDS, 5 * _SILENT_SECONDS)  # The buffers may still be draining.

    def _put(self, key: str, data: bytes, **more: object) -> Any:
        client = self._client if len(data) <= _BUFFERED_BYTES else self._patient_client
        return client.put_object(**self._at(key), Body=data, **more)

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._root + key}

    def _list(self, prefix: str, part: str, **more: str) -> list[Any]:
        """Join one part of every page of a listing. boto3's paginator cannot retry one page."""
        more |= {"Bucket": self._bucket, "Prefix": f"{self._root}{prefix.rstrip('/')}/"}
        found: list[Any] = []
        while True:
            page: Any = self._call("list", prefix, lambda: self._client.list_objects_v2(**more))
            found += page.get(part, [])
            if not page.get("IsTruncated"):
                return found
            more["ContinuationToken"] = page["NextContinuationToken"]

    def _call(
        self, verb: str, key: str, request: Callable[[], Result], unless: str | None = None
    ) -> Result | None:
        """Make a request, again after a transient error. The error code `unless` gives None."""
        failed = f"cannot {verb} {self.uri}/{key}"
        began = time.monotonic()
        tries = 0
        patience = self._outage_seconds
        while True:
            throttled, advice = False, "check AWS_ENDPOINT_URL"
            try:
                return request()
            except exceptions.ClientError as error:
                code = error.response["Error"].get("Code")
                if unless and code == unless:
                    return None
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                throttled = status == 429 or code == "SlowDown"
                if not (throttled or status in _TRANSIENT_STATUSES or code == "RequestTimeout"):
                    raise self._refusal(failed, code, status) from None
                cause = f"answers {status} {code}"
                if throttled:
                    patience = max(patience, _THROTTLED_SECONDS)
                    advice = "it limits the rate of requests"
                elif status in _TRY_AGAIN_STATUSES:
                    patience = max(patience, _TRY_AGAIN_SECONDS)
                    advice = "try again later, or see that server's log"
            except (
                exceptions.ConnectionError,
                exceptions.HTTPClientError,
                exceptions.IncompleteReadError,
            ) as error:
                cause = f"does not answer ({type(error).__name__})"
            except exceptions.NoCredentialsError:
                raise BadInput(
                    f"{failed}: no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                    "or AWS_EC2_METADATA_DISABLED=false for an instance's role"
                ) from None
            except exceptions.BotoCoreError as error:
                raise StoreError(f"{failed}: {type(error).__name__}") from None
            tries += 1
            if tries >= _LEAST_TRIES and time.monotonic() - began >= patience:
                raise StoreDown(f"{failed}: {self._server} {cause}; {advice}")
            pause = min(0.1 * 2 ** min(tries, 9), _LONGEST_PAUSE_SECONDS)
            time.sleep(
                random.uniform(0.5, 1) * pause + (_THROTTLED_PAUSE_SECONDS if throttled else 0)
            )

    def _refusal(self, failed: str, code: str, status: int) -> Exception:
        """Explain an answer that trying again would not change."""
        if code == "NoSuchBucket":
            return BadInput(f"--store: {self._server} has no bucket {quoted(self._bucket)}")
        if status in (401, 403) or "Token" in code:
            return BadInput(
                f"{failed}: {self._server} refuses the credentials ({code}); check the bucket's "
                "name, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        return StoreError(f"{failed}: {self._server} answers {status} {quoted(code)}")


def _client(connect_seconds: float, read_seconds: float) -> Any:
    boto = session.get_session()
    # Parsing the times is most of the cost of a listing.
    boto.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    timeouts = Config(connect_timeout=connect_seconds, read_timeout=read_seconds)
    return boto.create_client("s3", config=_CONFIG.merge(timeouts))
