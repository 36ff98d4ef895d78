"""Passes the user's certificate authorities to sandboxes that have a network."""

import os
from pathlib import Path

from trillian_actors.features.environments.mounts import Environment, Mount

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def build_certificate_environment() -> Environment:
    """Return the user's certificate authorities, which a proxy that inspects TLS requires."""
    environment = Environment()
    for name in _CERTIFICATE_VARIABLES:
        if (path := Path(os.environ.get(name, ""))).is_file():
            environment.add_mount(f"/sandbox/certificates/{name}", Mount("read_only", path))
            environment.variables[name] = f"/sandbox/certificates/{name}"
    return environment
