"""The `imap` source: a mailbox, opened read-only. UIDs are the cursor, and message headers deduplicate."""

import asyncio
import imaplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit

from imap_tools import AND, BaseMailBox, ImapToolsError, MailboxFolderSelectError, MailboxLoginError, MailMessage

from trillian_actors.exceptions import InvalidArgumentError, UnavailableError, truncate_to_line
from trillian_actors.features.triggers.sources import mail, oauth
from trillian_actors.features.triggers.sources.context import MAX_BYTES, PollContext, SourceResponse
from trillian_actors.network import addresses
from trillian_actors.records.triggers import compute_digest

TIMEOUT_SECONDS = 30
MAX_MESSAGES_PER_POLL = 50  # if there are more, the next poll follows immediately
MAX_HEADERS_PER_POLL = 5000  # headers read per poll; the first poll records this many of the newest messages as seen
SAMPLE_MESSAGE_COUNT = 5  # messages that the first poll fetches in full, for `trigger test`
SEARCH_MARGIN_DAYS = 2  # IMAP searches by whole days, in the server's zone


class _Client(imaplib.IMAP4):
    """Connects only to the validated `ips`, and verifies the TLS certificate, which imaplib's default does not."""

    def __init__(self, host: str, port: int, ips: list[str], is_tls: bool) -> None:
        self._ips = ips
        self._is_tls = is_tls
        super().__init__(host, port, TIMEOUT_SECONDS)
        if not is_tls and not ip_address(self.sock.getpeername()[0]).is_loopback:
            self.starttls(ssl.create_default_context())

    def _create_socket(self, timeout: float) -> socket.socket:
        for ip in self._ips[:-1]:
            with suppress(OSError):
                return self._connect_to_ip(ip)
        return self._connect_to_ip(self._ips[-1])

    def _connect_to_ip(self, ip: str) -> socket.socket:
        connection = socket.create_connection((ip, self.port), TIMEOUT_SECONDS)
        return (
            ssl.create_default_context().wrap_socket(connection, server_hostname=self.host)
            if self._is_tls
            else connection
        )


class _RawMessage(MailMessage):
    """Keeps the raw bytes in `data`. The base class gets no content, because its decoding drops characters."""

    def __init__(self, parts: list[Any]) -> None:
        super().__init__([(part[0], b"") if isinstance(part, tuple) else part for part in parts])
        self.data = b"".join(part[1] for part in parts if isinstance(part, tuple))


class _Mailbox(BaseMailBox):
    email_message_class = _RawMessage  # type: ignore[assignment]

    def __init__(self, client: _Client) -> None:
        self._imap_client = client
        super().__init__()

    def _get_mailbox_client(self) -> imaplib.IMAP4:
        return self._imap_client

    def close(self) -> None:
        with suppress(OSError, imaplib.IMAP4.error):
            self.client.logout()


async def read_source(context: PollContext) -> SourceResponse:
    if not (settings := context.configured_source.oauth):
        return await asyncio.to_thread(_read_mailbox, context, None)
    with suppress(_AccessTokenRejectedError):  # a cached token can be revoked before it expires
        return await asyncio.to_thread(_read_mailbox, context, await oauth.get_access_token(context, settings))
    return await asyncio.to_thread(
        _read_mailbox, context, await oauth.get_access_token(context, settings, force_refresh=True)
    )


class _AccessTokenRejectedError(InvalidArgumentError):
    """The server answered XOAUTH2 with an error."""


def _authenticate_xoauth2(client: imaplib.IMAP4, user: str, access_token: str) -> None:
    """A second challenge carries an error, and the protocol demands an empty response to it."""
    responses = iter([f"user={user}\1auth=Bearer {access_token}\1\1".encode()])
    try:
        client.authenticate("XOAUTH2", lambda challenge: next(responses, b""))
    except imaplib.IMAP4.abort:
        raise
    except imaplib.IMAP4.error:
        raise _AccessTokenRejectedError(
            f"{client.host} rejects the access token. Check `user`, `scope`, and that the mailbox allows IMAP."
        ) from None


def _read_mailbox(context: PollContext, access_token: str | None) -> SourceResponse:
    source = context.source
    address = urlsplit(context.source.address)
    host = address.hostname or ""
    is_tls = address.scheme == "imaps"
    mailbox_name = unquote(address.path).strip("/")
    port = address.port or (993 if is_tls else 143)
    login = (source.user or "", source.password or "")
    ips = addresses.resolve_allowed_addresses(host, port, context.settings.private_hosts)
    try:
        with closing(_Mailbox(_Client(host, port, ips, is_tls))) as mailbox:
            if access_token is not None:
                _authenticate_xoauth2(mailbox.client, source.user or "", access_token)
            elif all(part.isascii() and part.isprintable() for part in login):
                mailbox.login(*login, initial_folder=None)
            else:
                mailbox.login_utf8(*login, initial_folder=None)
            mailbox.folder.set(mailbox_name or "INBOX", readonly=True)
            return _list_new_messages(mailbox, context)
    except MailboxLoginError:
        raise InvalidArgumentError(
            f"{host} refuses the login. Check `user` and `password`. Many providers need an app password; "
            "Outlook.com and Microsoft 365 need `oauth` instead."
        ) from None
    except MailboxFolderSelectError:
        raise InvalidArgumentError(
            f"{host} has no mailbox {truncate_to_line(mailbox_name, 100)}. Correct the address."
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise UnavailableError(
            f"The certificate of {host} is refused ({error.verify_message}). Renew it, or name its CA in SSL_CERT_FILE."
        ) from None
    except (OSError, imaplib.IMAP4.error, ImapToolsError) as error:
        # The text of other errors could quote a message.
        cause = error if isinstance(error, OSError) or "TLS" in str(error)[:4] else type(error).__name__
        raise UnavailableError(
            f"{host} cannot be read ({truncate_to_line(cause, 150)}). Check the address and the server."
        ) from None


def _list_new_messages(mailbox: _Mailbox, context: PollContext) -> SourceResponse:
    cursor = dict(context.cursor)
    today = date.today().toordinal()
    validity = str(mailbox.client.response("UIDVALIDITY")[1][0])
    if context.is_first:
        return _list_initial_messages(mailbox, context, {"validity": validity, "day": today})
    if validity != cursor["validity"]:  # the server has reassigned all UIDs
        cursor |= {"validity": validity, "uid": 0, "since": min(cursor["day"], today) - SEARCH_MARGIN_DAYS}
    # `n:*` includes the last message even if its UID is below n.
    uids = [uid for uid in _search_uids(mailbox, f"UID {cursor['uid'] + 1}:*") if uid > cursor["uid"]]
    selected_uids = set(
        _search_uids(mailbox, AND(date_gte=date.fromordinal(cursor["since"]))) if "since" in cursor else uids
    )
    result = SourceResponse([], cursor)
    byte_count = 0
    batch = [uid for uid in uids if uid in selected_uids][:MAX_HEADERS_PER_POLL]
    result.has_more = len(batch) == MAX_HEADERS_PER_POLL
    for uid, id in _fetch_message_ids(mailbox, batch):
        if len(result.entries) == MAX_MESSAGES_PER_POLL or byte_count > MAX_BYTES:
            result.has_more = True
            break
        if context.is_known(id):
            result.skipped_ids.append(id)
        elif data := _fetch_messages(mailbox, [uid]).get(uid):
            result.entries.append(mail.build_entry(data, id, context.trigger.name))
            byte_count += len(data)
        cursor["uid"] = uid
    if not result.has_more:
        result.cursor = {"validity": validity, "uid": max(uids, default=cursor["uid"]), "day": today}
    return result


def _list_initial_messages(mailbox: _Mailbox, context: PollContext, cursor: dict[str, Any]) -> SourceResponse:
    uids = _search_uids(mailbox, "ALL")
    ids = dict(_fetch_message_ids(mailbox, uids[-MAX_HEADERS_PER_POLL:]))
    newest_messages = _fetch_messages(mailbox, [*ids][-SAMPLE_MESSAGE_COUNT:])
    samples = [mail.build_entry(data, ids.pop(uid), context.trigger.name) for uid, data in newest_messages.items()]
    return SourceResponse(samples, cursor | {"uid": max(uids, default=0)}, skipped_ids=list(ids.values()))


def _search_uids(mailbox: _Mailbox, criteria: Any) -> list[int]:
    return sorted(map(int, mailbox.uids(criteria, charset=None)))


def _fetch_message_ids(mailbox: _Mailbox, uids: list[int]) -> Iterator[tuple[int, str]]:
    for start in range(0, len(uids), 200):
        for uid, headers in _fetch_messages(mailbox, uids[start : start + 200], headers_only=True).items():
            yield (
                uid,
                mail.compute_message_id(headers) or compute_digest(_fetch_messages(mailbox, [uid]).get(uid)).hex(),
            )


def _fetch_messages(mailbox: _Mailbox, uids: list[int], headers_only: bool = False) -> dict[int, bytes]:
    """Return the raw messages by UID, in ascending order. A message that was deleted meanwhile is omitted."""
    if not uids:
        return {}
    requested_uids = list(map(str, uids))
    messages: Any = mailbox.fetch(
        uid_list=requested_uids, mark_seen=False, headers_only=headers_only, bulk=headers_only
    )
    return dict(
        sorted(
            (int(message.uid), message.data) for message in messages if message.uid in requested_uids and message.data
        )
    )
