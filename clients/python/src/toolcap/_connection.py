import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import grpc
from google.protobuf.message import Message

from ._errors import CLIENT_CLOSED, ToolcapError, create_invalid_argument_error
from .v1 import limiter_pb2 as pb

_SERVICE_PATH = "/toolcap.v1.LimiterService/"
_ADDRESS_PATTERN = re.compile(r"unix:.+|(\[[\da-fA-F:.]+\]|[^\s:/]+):\d{1,5}")
_TOKEN_PATTERN = re.compile("[ -~]*")

_CHANNEL_OPTIONS = {
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": -1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # Detects a dead connection that only renewals use. The batchers detect it for their streams.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    # A retry policy loaded from DNS would charge calls twice.
    "grpc.service_config_disable_resolution": 1,
    # A proxy set in the environment could read the token.
    "grpc.enable_http_proxy": 0,
}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. Certificates and keys are PEM-encoded bytes, not file names."""

    ca: bytes | None = None
    """The CA certificate that verifies the server. The default is gRPC's root certificates."""
    cert: bytes | None = None
    """The client certificate for mutual TLS. Requires `key`."""
    key: bytes | None = field(default=None, repr=False)
    server_name: str | None = None
    """The name in the server's certificate, if it differs from the host in the address."""

    def __post_init__(self) -> None:
        for name, pem in {"ca": self.ca, "cert": self.cert, "key": self.key}.items():
            if pem is not None and not (isinstance(pem, bytes) and b"-----BEGIN" in pem):
                raise create_invalid_argument_error(f"the TLS {name} must be PEM-encoded bytes")
        if (self.cert is None) != (self.key is None):
            raise create_invalid_argument_error("the TLS cert and key must be set together")


class Connection:
    """Holds the gRPC channel to one server. It connects on first use and reconnects automatically."""

    def __init__(self, address: str, token: str | None, tls: Tls | bool) -> None:
        if not _ADDRESS_PATTERN.fullmatch(address):
            raise create_invalid_argument_error("address must be HOST:PORT or unix:PATH")
        # Checked here because gRPC's own error message would include the token.
        if token and not _TOKEN_PATTERN.fullmatch(token):
            raise create_invalid_argument_error("token must be printable ASCII, with no line break")
        self._address = address
        self._tls = Tls() if tls is True else tls
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._is_closed = False

    def open_stream(
        self, method_name: str, stream_id: str, batches: Iterator[Message], response_type: type[Message]
    ) -> Any:
        with self._lock:
            start_stream = self._get_or_create_channel().stream_stream(
                _SERVICE_PATH + method_name, _serialize_message, response_type.FromString
            )
            return start_stream(batches, metadata=(*self._metadata, ("toolcap-stream-id", stream_id)))

    def start_rpc(self, path: str, request: Message, response_type: type[Message], timeout: float) -> Any:
        with self._lock:
            method = self._get_or_create_channel().unary_unary(
                path, _serialize_message, response_type.FromString
            )
            return method.future(request, timeout, self._metadata)

    def start_renewal(self, receipt: str, timeout: float) -> Any:
        return self.start_rpc(
            _SERVICE_PATH + "Renew", pb.RenewRequest(receipt=receipt), pb.RenewResponse, timeout
        )

    def disconnect(self) -> None:
        """Closes the channel and cancels its RPCs. The next RPC creates a new channel."""
        with self._lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def close(self) -> None:
        self._is_closed = True
        self.disconnect()

    def _get_or_create_channel(self) -> grpc.Channel:
        if self._is_closed:
            raise ToolcapError(*CLIENT_CLOSED)
        self._channel = self._channel or self._create_channel()
        return self._channel

    def _create_channel(self) -> grpc.Channel:
        _keep_grpc_running()
        options: list[tuple[str, int | str]] = [*_CHANNEL_OPTIONS.items()]
        if not (tls := self._tls):
            return grpc.insecure_channel(self._address, options)
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
        return grpc.secure_channel(self._address, credentials, options)


@cache
def _keep_grpc_running() -> grpc.Channel:
    """Creates and caches a channel that never connects.

    When its last channel closes, gRPC shuts down in the background, and a child process that is forked during
    that shutdown hangs.
    """
    return grpc.insecure_channel("unix:unused")


def _serialize_message(message: Message) -> bytes:
    return message.SerializeToString()
