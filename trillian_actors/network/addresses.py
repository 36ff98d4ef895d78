"""Restricts outgoing connections to public addresses and those in `private_hosts`."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urljoin

from yarl import URL

from trillian_actors.exceptions import Denied, InvalidArgumentError, UnavailableError, truncate_to_line
from trillian_actors.records.hosts import parse_allowed_host

_NAT64 = ip_network("64:ff9b::/96")
_AZURE_HOST = ip_address("168.63.129.16")  # in a public range, but routed to the machine's hypervisor


def require_allowed_address(host: str, address: str, port: int, private_hosts: Sequence[str]) -> None:
    """Raise `Denied` unless `address`, to which `host` resolved, is public or listed in `private_hosts`."""
    ip = _unwrap_ipv4(ip_address(address.partition("%")[0]))
    name = host.lower().rstrip(".")
    is_special = ip.is_multicast or ip.is_reserved or ip == _AZURE_HOST or getattr(ip, "is_site_local", False)
    if ip.is_global and not is_special:
        return
    for allowed_host, allowed_port in map(parse_allowed_host, private_hosts):
        if allowed_port in (None, port) and (
            allowed_host == name if isinstance(allowed_host, str) else ip in allowed_host
        ):
            return
    raise Denied(
        f"Refused: {truncate_to_line(host, 100)} (port {port}) is a private, loopback or link-local address. "
        "The operator can list it under private_hosts in trillian.yaml."
    )


def resolve_allowed_addresses(host: str, port: int, private_hosts: Sequence[str]) -> list[str]:
    """Return the allowed addresses of `host`. Connect to these, because the name could resolve differently later."""
    try:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        raise UnavailableError(f"The host {truncate_to_line(host, 100)} was not found. Check its name.") from None
    allowed = []
    denial = None
    for address in addresses:
        try:
            require_allowed_address(host, address, port, private_hosts)
            allowed.append(address)
        except Denied as error:
            denial = error
    if denial and not allowed:
        raise denial
    return allowed


def parse_url(text: str, base: URL | None = None) -> URL:
    try:
        url = URL(urljoin(str(base), text) if base else text.strip())  # URL.join would unescape the path of `base`
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise InvalidArgumentError(f"The {'redirect' if base else 'address'} is not a valid http:// or https:// URL.")


def _unwrap_ipv4(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address that `ip` embeds, or `ip` itself."""
    if isinstance(ip, IPv4Address):
        return ip
    return IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
