"""Parses the entries of `private_hosts`: a host name, an IP address or a network, with an optional port."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.records.recipes import NameList


class AllowedHost(NamedTuple):
    host: str | IPv4Network | IPv6Network
    port: int | None


def parse_allowed_host(entry: str) -> AllowedHost:
    text = entry.strip().lower()
    port_match = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", text)
    host = port_match[1] if port_match else text
    port = int(port_match[2]) if port_match else None
    try:
        return AllowedHost(ip_network(host.strip("[]"), strict=False), port)
    except ValueError:
        if not re.fullmatch(r"[\w.-]+", host):
            raise InvalidArgumentError(
                f"{truncate_to_line(entry, 80)} is not like wiki.corp, 10.0.0.0/8 or 127.0.0.1:8080"
            ) from None
    return AllowedHost(host.rstrip("."), port)


PrivateHosts = Annotated[
    NameList, AfterValidator(lambda entries: [entry for entry in entries if parse_allowed_host(entry)])
]
