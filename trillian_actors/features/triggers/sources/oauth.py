"""Obtains OAuth 2.0 access tokens for a mailbox, by a refresh token or by client credentials."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from trillian_actors.exceptions import InvalidArgumentError, UnavailableError, truncate_to_line
from trillian_actors.features.triggers.sources.context import PollContext, decode_json
from trillian_actors.network import http
from trillian_actors.records.triggers import OAuth

EXPIRY_MARGIN_SECONDS = 120
DEFAULT_LIFETIME_SECONDS = 300


@dataclass
class _CachedToken:
    credentials: OAuth  # with secrets expanded, so that a changed secret invalidates the token
    access_token: str
    expires_at: float  # by time.monotonic()


_tokens: dict[tuple[str, str], _CachedToken] = {}  # by trigger id and source id; never stored in the database


async def get_access_token(context: PollContext, configured: OAuth, *, force_refresh: bool = False) -> str:
    """Return a cached or new access token. A new refresh token replaces the secret that held the previous one.

    Args:
        configured: The source's `oauth` settings, with their secrets unexpanded.
    """
    now = time.monotonic()
    for key, token in list(_tokens.items()):
        if token.expires_at <= now:
            _tokens.pop(key, None)
    credentials = OAuth.model_validate(await asyncio.to_thread(context.secret_resolver.expand, configured.model_dump()))
    key = (context.trigger.id, context.configured_source.id)
    if not force_refresh and (cached := _tokens.get(key)) and cached.credentials == credentials:
        return cached.access_token
    grant = await _request_token(context, credentials)
    refresh_token = grant.get("refresh_token")
    if (
        configured.refresh_token
        and isinstance(refresh_token, str)
        and refresh_token not in ("", credentials.refresh_token)
    ):
        await asyncio.to_thread(context.secret_resolver.rotate, configured.refresh_token, refresh_token)
        credentials.refresh_token = refresh_token
    expires_in = re.match("[0-9]{1,9}", str(grant.get("expires_in")))
    lifetime = int(expires_in[0]) if expires_in else DEFAULT_LIFETIME_SECONDS
    _tokens[key] = _CachedToken(credentials, grant["access_token"], now + lifetime - EXPIRY_MARGIN_SECONDS)
    return str(grant["access_token"])


async def _request_token(context: PollContext, credentials: OAuth) -> dict[str, Any]:
    grant_type = "refresh_token" if credentials.refresh_token else "client_credentials"
    form = {"grant_type": grant_type, **credentials.model_dump(exclude={"token_url"}, exclude_none=True)}
    response = await http.send_request(
        credentials.token_url,
        context.settings.private_hosts,
        method="POST",
        headers={"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"},
        body=urlencode(form).encode(),
    )
    try:
        grant = decode_json(response.body)
    except InvalidArgumentError:
        grant = None
    if not isinstance(grant, dict):
        raise UnavailableError(
            f"The token endpoint answered {response.status} without a JSON object. Check `tokenUrl`."
        )
    if response.status == 200 and isinstance(grant.get("access_token"), str):
        return grant
    description = await asyncio.to_thread(
        context.secret_resolver.redact_secrets, f"{grant.get('error')} {grant.get('error_description', '')}"
    )
    remedy = (
        "Sign in again, and set the secret of `refreshToken`"
        if grant.get("error") == "invalid_grant"
        else "Check `oauth`"
    )
    raise UnavailableError(
        f"The token endpoint answered {response.status} ({truncate_to_line(description, 200)}). {remedy}."
    )
