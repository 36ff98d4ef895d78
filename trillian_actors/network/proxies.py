"""Selects the HTTP proxy for a request, from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from urllib.request import getproxies_environment

from yarl import URL

from trillian_actors.exceptions import ConfigurationError, Denied, InvalidArgumentError, truncate_to_line
from trillian_actors.network.addresses import require_allowed_address
from trillian_actors.records.hosts import parse_allowed_host

type ProxySettings = Mapping[str, str]  # by lower-case variable name without `_proxy`

# A name without a dot, with a numeric last label, or in a top-level domain that public DNS does not serve.
_INTERNAL_NAME = re.compile(
    r"[^.]*|.*\.(?:\d+|0x[0-9a-f]*|arpa|corp|home|internal|intranet|lan|local|localdomain|private|svc)"
)


def get_proxy_settings() -> dict[str, str]:
    return {name: value for name, value in getproxies_environment().items() if name in ("http", "https", "all", "no")}


def get_proxy_variables() -> dict[str, str]:
    """Return the environment variables that give a child process this process's proxy, except for loopback."""
    settings = get_proxy_settings()
    if not settings:
        return {}
    if settings.get("no") != "*":
        settings["no"] = ",".join(filter(None, [settings.get("no"), "localhost,127.0.0.1,::1"]))
    variables = {f"{name}_proxy": value for name, value in settings.items()}
    certificates = {name: os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ}
    return variables | {name.upper(): value for name, value in variables.items()} | certificates


def find_proxy(url: URL, settings: ProxySettings | None = None) -> URL | None:
    """Return the proxy for `url`, or None for a direct connection. It does not check the destination.

    Args:
        settings: The result of `get_proxy_settings` in another process. Default: that of this process.
    """
    settings = get_proxy_settings() if settings is None else settings
    name = url.scheme if url.scheme in settings else "all"
    host = _get_host(url)
    if not (value := settings.get(name)) or _is_loopback(host) or _is_excluded(host, url.port, settings.get("no", "")):
        return None
    with suppress(ValueError):
        proxy = URL(value if "://" in value else f"http://{value}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise ConfigurationError(
        f"{name.upper()}_PROXY is not an http:// or https:// URL. Correct it; SOCKS is not supported."
    )


def select_proxy(url: URL, private_hosts: Sequence[str], settings: ProxySettings | None = None) -> URL | None:
    """Return the proxy for `url` after checking the destination. It may block on DNS.

    None means a direct connection, whose address the caller must check when it connects.

    Raises:
        Denied: If the proxy could connect to a private address that `private_hosts` does not list.
    """
    proxy = find_proxy(url, settings)
    host = _get_host(url)
    port = url.port or 0
    if not proxy or any(
        entry.host == host and entry.port in (None, port) for entry in map(parse_allowed_host, private_hosts)
    ):
        return proxy
    addresses = _resolve_host(host)
    if any(map(_is_loopback, addresses)):
        return None
    for address in addresses:  # the proxy may choose any of them
        require_allowed_address(host, address, port, private_hosts)
    if not addresses and _INTERNAL_NAME.fullmatch(host):
        raise Denied(
            f"Refused: {truncate_to_line(host, 100)} (port {port}) is an internal host name. "
            "The operator can list it under private_hosts in trillian.yaml."
        )
    return proxy


def _get_host(url: URL) -> str:
    return (url.raw_host or "").lower().rstrip(".")


def _resolve_host(host: str) -> list[str]:
    """Return no address if the lookup fails: behind a proxy, often only the proxy can resolve public names."""
    try:
        return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        return []


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _is_excluded(host: str, port: int | None, no_proxy: str) -> bool:
    """Return whether `no_proxy` has `*`, the host, one of its parent domains, or a network that contains it."""
    for text in no_proxy.replace(",", " ").split():
        if text == "*":
            return True
        with suppress(InvalidArgumentError, ValueError):
            excluded_host, entry_port = parse_allowed_host(text.lstrip("*."))
            matches = (
                f".{host}".endswith(f".{excluded_host}")
                if isinstance(excluded_host, str)
                else ip_address(host) in excluded_host
            )
            if matches and entry_port in (None, port):
                return True
    return False
