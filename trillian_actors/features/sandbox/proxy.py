"""A sandbox's only network access: an HTTP proxy on a Unix socket that connects to allowed addresses and ports."""

import base64
import re
import selectors
import socket
import ssl
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from yarl import URL

from trillian_actors.exceptions import Denied, InvalidArgumentError, TrillianError, UnavailableError, truncate_to_line
from trillian_actors.network import addresses
from trillian_actors.network.proxies import select_proxy
from trillian_actors.records.hosts import parse_allowed_host

WEB_PORTS = (80, 443)
MAX_CONNECTIONS = 128
MAX_HEAD_BYTES = 65_536
IDLE_TIMEOUT_SECONDS = 120
CONNECT_TIMEOUT_SECONDS = 10

_REQUEST_LINE = re.compile(r"[A-Z]+ [!-~]+ HTTP/1\.[01]")


class LoopbackEndpoint(NamedTuple):
    host: str  # as it is listed
    address: str
    port: int


def list_loopback_endpoints(private_hosts: Sequence[str]) -> list[LoopbackEndpoint]:
    """Return the entries of `private_hosts` that name one port of one IPv4 loopback address."""
    endpoints = []
    for host, port in map(parse_allowed_host, private_hosts):
        if port and host == "localhost":
            endpoints.append(LoopbackEndpoint("localhost", "127.0.0.1", port))
        elif port and isinstance(host, IPv4Network) and host.is_loopback and host.num_addresses == 1:
            endpoints.append(LoopbackEndpoint(str(host[0]), str(host[0]), port))
    return endpoints


class Proxy:
    def __init__(self, private_hosts: Sequence[str]) -> None:
        self._private_hosts = private_hosts
        self._directory = tempfile.TemporaryDirectory(dir="/tmp")
        self.path = Path(self._directory.name, "proxy")
        self._listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        self._connection_semaphore = threading.Semaphore(MAX_CONNECTIONS)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._directory.cleanup()

    def _accept_connections(self) -> None:
        with self._listener, suppress(OSError):
            while self._connection_semaphore.acquire():
                threading.Thread(target=self._handle_connection, args=self._listener.accept()[:1], daemon=True).start()

    def _handle_connection(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            client.settimeout(IDLE_TIMEOUT_SECONDS)
            try:
                server = self._forward_request(client)
            except (TrillianError, ValueError, OSError) as error:
                status = "403 Forbidden" if isinstance(error, Denied) else "502 Bad Gateway"
                client.sendall(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{error}\n".encode())
            else:
                with server:
                    _relay_data(client, server)
        self._connection_semaphore.release()

    def _forward_request(self, client: socket.socket) -> socket.socket:
        """Read the client's request head, and return a connection on which the request has been forwarded."""
        head, body = _receive_head(client)
        request_line, *headers = head.split("\r\n")
        # A bare line break could end the head early, and send an unchecked request to the upstream proxy.
        if not _REQUEST_LINE.fullmatch(request_line) or re.search(r"[\r\n\0]", "".join(headers)):
            raise InvalidArgumentError("The HTTP request is malformed.")
        method, target, version = request_line.split(" ")
        is_tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if is_tunnel else target)
        host = url.hostname or ""
        port = url.port or 80
        self._require_allowed_port(host, port)
        origin = URL.build(scheme="https" if is_tunnel else "http", host=host, port=port)
        upstream = select_proxy(origin, self._private_hosts)
        # Only the checked host is named to the upstream proxy, which might parse `target` differently.
        authority = f"{origin.host_subcomponent}:{port}"
        with ExitStack() as cleanup:
            server = cleanup.enter_context(
                _connect_upstream(upstream) if upstream else self._connect_directly(host, port)
            )
            upstream_headers = _build_upstream_headers(upstream, authority) if upstream else []
            if is_tunnel:
                early_data = _open_tunnel(server, authority, upstream_headers) if upstream else b""
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + early_data)
            else:  # one request for each connection, since the next could be for another host
                dropped_prefixes = ("connection:", "proxy-", "host:") if upstream else ("connection:", "proxy-")
                forwarded_headers = [line for line in headers if not line.lower().startswith(dropped_prefixes)]
                path = f"{url.path or '/'}?{url.query}" if url.query else url.path or "/"
                target = f"http://{authority}{path}" if upstream else path
                server.sendall(
                    _encode_head(
                        [f"{method} {target} {version}", *upstream_headers, *forwarded_headers, "Connection: close"]
                    )
                )
            server.sendall(body)
            cleanup.pop_all()
        return server

    def _require_allowed_port(self, host: str, port: int) -> None:
        """A host that is listed without a port may also serve the database or Ray."""
        allowed_hosts = {
            str(allowed_host).removesuffix("/32").removesuffix("/128")
            for allowed_host, allowed_port in map(parse_allowed_host, self._private_hosts)
            if allowed_port == port
        }
        if port not in WEB_PORTS and host not in allowed_hosts:
            raise Denied(
                f"Refused: port {port}. The operator can list HOST:{port} under private_hosts in trillian.yaml."
            )

    def _connect_directly(self, host: str, port: int) -> socket.socket:
        *other_addresses, last_address = addresses.resolve_allowed_addresses(host, port, self._private_hosts)
        for address in other_addresses:
            with suppress(OSError):
                return socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
        return socket.create_connection((last_address, port), CONNECT_TIMEOUT_SECONDS)


def _receive_head(connection: socket.socket) -> tuple[str, bytes]:
    """Return the head of an HTTP message, and the bytes that arrived after it."""
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > MAX_HEAD_BYTES or not (chunk := connection.recv(MAX_HEAD_BYTES)):
            raise InvalidArgumentError("The HTTP message head is incomplete or too long.")
        data += chunk
    head, _, body = data.partition(b"\r\n\r\n")
    return head.decode("latin-1"), body


def _encode_head(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _connect_upstream(upstream: URL) -> socket.socket:
    try:
        connection = socket.create_connection((upstream.raw_host, upstream.port or 80), CONNECT_TIMEOUT_SECONDS)
        if upstream.scheme == "https":
            return ssl.create_default_context().wrap_socket(connection, server_hostname=upstream.raw_host)
    except OSError as error:
        raise UnavailableError(f"The upstream proxy {upstream.host}:{upstream.port} is unreachable: {error}") from None
    return connection


def _build_upstream_headers(upstream: URL, authority: str) -> list[str]:
    headers = [f"Host: {authority.removesuffix(':80')}"]
    if upstream.user:
        credentials = base64.b64encode(f"{upstream.user}:{upstream.password or ''}".encode()).decode()
        headers.append(f"Proxy-Authorization: Basic {credentials}")
    return headers


def _open_tunnel(upstream: socket.socket, authority: str, headers: list[str]) -> bytes:
    """Return the bytes that the destination has already sent."""
    upstream.sendall(_encode_head([f"CONNECT {authority} HTTP/1.1", *headers]))
    head, early_data = _receive_head(upstream)
    status = head.partition("\r\n")[0].partition(" ")[2]
    if not status.startswith("2"):
        raise UnavailableError(f"The upstream proxy refused {authority}: {truncate_to_line(status, 100)}")
    return early_data


def _relay_data(client: socket.socket, server: socket.socket) -> None:
    server.settimeout(IDLE_TIMEOUT_SECONDS)
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ, (client, server))
        selector.register(server, selectors.EVENT_READ, (server, client))
        while ready := selector.select(IDLE_TIMEOUT_SECONDS):
            for source, sink in (key.data for key, _ in ready):
                if not (data := source.recv(65_536)):
                    return
                sink.sendall(data)
