"""Keeps loopback traffic away from an HTTP proxy."""

from collections.abc import Mapping

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")


def get_proxy_bypass(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that add loopback to the proxy exceptions of `environment`; none if it has no proxy."""
    if not any(value and name.lower() in _PROXY_VARIABLES for name, value in environment.items()):
        return {}
    exceptions = dict.fromkeys(("no_proxy", "NO_PROXY"), environment.get("no_proxy") or environment.get("NO_PROXY", ""))
    if "no_grpc_proxy" in environment:  # gRPC then ignores no_proxy
        exceptions["no_grpc_proxy"] = environment["no_grpc_proxy"]
    return {name: _add_loopback_hosts(hosts) for name, hosts in exceptions.items()}


def _add_loopback_hosts(hosts: str) -> str:
    if hosts.strip() == "*":  # most clients accept the wildcard only on its own
        return hosts
    return ",".join(dict.fromkeys(filter(None, (*map(str.strip, hosts.split(",")), *LOOPBACK_HOSTS))))
