"""Sends one message through Apprise, in a subprocess.

Apprise's plugins connect through many libraries and quote URLs in their logs. In a subprocess, one audit hook sees
every outgoing connection, the node's keys are not accessible, a hung call can be killed, and no log is kept.
"""

import hashlib
import json
import logging
import os
import re
import smtplib
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from yarl import URL

from trillian_actors.exceptions import Denied, InvalidArgumentError, TrillianError, UnavailableError
from trillian_actors.network.addresses import require_allowed_address
from trillian_actors.network.proxies import ProxySettings, get_proxy_settings, select_proxy
from trillian_actors.utils.subprocesses import run_subprocess

TIMEOUT_SECONDS = 45
MAX_PARTS = 10  # for services that take only short messages, and may charge for each
LOCAL_SCHEMES = {
    *("blink1", "dbus", "gio", "glib", "gnome", "kde", "qt"),
    *("macosx", "swiftdialog", "syslog", "windows"),
}
LOCAL_EVENTS = ("subprocess.", "syslog.", "os.exec", "os.fork", "os.posix_spawn", "os.system")
INHERITED_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
LOCAL_URL_MESSAGE = (
    "This kind of URL acts on the machine itself, which no channel may. Choose a service on the network."
)
MALFORMED_URL_MESSAGE = "Apprise cannot use this URL. Compare it with the service's page in Apprise's documentation."
RECEIPT_PREFIX = "receipt "


class PartialDeliveryError(UnavailableError):
    """The service has accepted the message for only some recipients, or only some parts of it."""

    def __init__(self, message: str, receipts: list[str]) -> None:
        super().__init__(message)
        self.receipts = receipts


def parse_scheme(url: str) -> str:
    """Return the scheme of `url` in lower case. No error message quotes `url`, which contains credentials."""
    if not (match := re.fullmatch(r"([a-zA-Z0-9]{1,20})://[^\n\r]{0,4000}", url)):
        raise InvalidArgumentError(
            "This is not an Apprise URL. One looks like ntfy://TOPIC or mailtos://USER:PASSWORD@example.org."
        )
    if match[1].lower() in LOCAL_SCHEMES:
        raise Denied(LOCAL_URL_MESSAGE)
    return match[1].lower()


def send_notification(
    url: str, title: str, text: str, private_hosts: Sequence[str], receipts: Sequence[str] = ()
) -> None:
    """Send the message to those recipients of `url` that `receipts`, from an earlier attempt, does not cover.

    Raises:
        PartialDeliveryError: If it failed, but this or an earlier attempt reached some recipients.
        UnavailableError: If it reached no recipient.
    """
    job = {
        "url": url,
        "title": title,
        "text": text,
        "private_hosts": list(private_hosts),
        "receipts": list(receipts),
        "proxy_settings": get_proxy_settings(),
    }
    environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ} | {"HOME": os.devnull}
    if "SSL_CERT_FILE" in environment:  # such as the CA of a proxy; `requests` reads only its own variable
        environment.setdefault("REQUESTS_CA_BUNDLE", environment["SSL_CERT_FILE"])
    command = [sys.executable, "-P", "-m", __name__]
    result = run_subprocess(command, environment, TIMEOUT_SECONDS, stdin_data=json.dumps(job).encode())
    if result.return_code == 0:
        return
    lines = result.stdout.decode(errors="replace").splitlines()
    if result.timed_out:
        lines.append(f"The service did not answer within {TIMEOUT_SECONDS} seconds.")
    new_receipts = [line.removeprefix(RECEIPT_PREFIX) for line in lines if line.startswith(RECEIPT_PREFIX)]
    error_message = (
        " ".join(line for line in lines if not line.startswith(RECEIPT_PREFIX)).strip() or MALFORMED_URL_MESSAGE
    )
    if receipts or new_receipts:
        raise PartialDeliveryError(error_message, [*receipts, *new_receipts])
    raise UnavailableError(error_message)


def _deliver_message(
    url: str, title: str, text: str, private_hosts: list[str], receipts: list[str], proxy_settings: ProxySettings
) -> str | None:
    """Send the message, and return None, or an error message that quotes nothing from the service."""
    import apprise

    asset = apprise.AppriseAsset(
        app_id="Trillian", app_desc="Trillian", allow_path=(), async_mode=False, pgp_autogen=False, pem_autogen=False
    )
    logging.getLogger("apprise").setLevel(logging.DEBUG)  # an SMTP server's response is logged only at this level
    refusals = _restrict_network(private_hosts, proxy_settings)
    if (service := apprise.Apprise.instantiate(url, asset=asset)) is None:
        return next(iter(refusals), MALFORMED_URL_MESSAGE)
    _track_receipts(service, set(receipts))
    service.overflow_mode = apprise.OverflowMode.SPLIT
    if "parse" in vars(service):  # in Discord and similar services, a quoted "@everyone" would notify a whole server
        vars(service)["parse"] = False
    max_length = service.body_maxlen * MAX_PARTS
    if len(text) > max_length:
        text = f"{text[:max_length]}… [cut; see `trillian chat`]"
    sender = apprise.Apprise(service, asset=asset)
    result = sender.notify(text, title, body_format=apprise.NotifyFormat.TEXT, log_level=logging.DEBUG)
    if result:
        return None
    status = re.search(r"(?:error=|Exception: \()([45]\d\d)\b", " ".join(entry.message for entry in result.logs()))
    cause = f"answered {status[1]}" if status else "could not be reached or refused the message"
    return next(iter(refusals), f"The service {cause}. Check the address and the credentials in the URL.")


def _track_receipts(service: Any, receipts: set[str]) -> None:
    """Make `service` skip what `receipts` lists, and print each new receipt at once, so that it survives a timeout.

    Apprise's plugins report each recipient through `mark_delivered`, but Apprise forgets that with the process.
    """
    salt = service.url_id() or ""  # identifies the server and the account; it keeps recipients from being guessed

    def compute_receipt(key: object, per_message: bool) -> str:
        part_index, _ = service._slot(key, per_message)
        name = "all recipients" if type(key) is object else repr(key)
        return hashlib.blake2b(ascii((salt, part_index, name)).encode(), digest_size=8).hexdigest()

    def is_delivered(key: object, per_message: bool = False) -> bool:
        return compute_receipt(key, per_message) in receipts

    def mark_delivered(key: object, per_message: bool = False) -> None:
        receipt = compute_receipt(key, per_message)
        receipts.add(receipt)
        print(RECEIPT_PREFIX + receipt, flush=True)

    def sendmail(connection: smtplib.SMTP, sender: str, recipients: list[str], message: str) -> dict[str, Any]:
        """Apprise counts a mail as failed for all its recipients if the server refuses one Cc or Bcc address."""
        pending = [address for address in recipients if not is_delivered(("smtp", address))]
        refused = original_sendmail(connection, sender, pending, message) if pending else {}
        for address in pending:
            if address not in refused:
                mark_delivered(("smtp", address))
        return refused

    original_sendmail = smtplib.SMTP.sendmail
    smtplib.SMTP.sendmail = sendmail  # type: ignore[assignment, method-assign]
    service.is_delivered = is_delivered
    service.mark_delivered = mark_delivered


def _restrict_network(private_hosts: list[str], proxy_settings: ProxySettings) -> list[str]:
    """Restrict this process to allowed hosts. Return a list that collects the errors, which Apprise suppresses."""
    from requests.adapters import HTTPAdapter

    refusals: list[str] = []
    host = ""
    proxy: URL | None = None  # set only during a request whose destination `select_proxy` has checked

    def send_request(adapter: HTTPAdapter, request: Any, **options: Any) -> Any:
        nonlocal proxy
        try:
            proxy = select_proxy(URL(request.url), private_hosts, proxy_settings)
            options["proxies"] = {"all": str(proxy)} if proxy else {}
            return original_send(adapter, request, **options)
        except TrillianError as refusal:
            refusals.append(str(refusal))
            raise PermissionError from None
        finally:
            proxy = None

    def audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal host
        try:
            if event == "socket.getaddrinfo":
                host = str(arguments[0])
            elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
                address, port = arguments[1][:2]
                if not (proxy and port == proxy.port):
                    require_allowed_address(host or address, address, port, private_hosts)
            elif event in ("socket.connect", "socket.sendto") or event.startswith(LOCAL_EVENTS):
                raise Denied(LOCAL_URL_MESSAGE)
        except Denied as refusal:
            refusals.append(str(refusal))
            raise PermissionError from None

    original_send = HTTPAdapter.send
    HTTPAdapter.send = send_request  # type: ignore[assignment, method-assign]
    sys.addaudithook(audit_event)
    return refusals


if __name__ == "__main__":
    error_message: str | None = MALFORMED_URL_MESSAGE
    with suppress(Exception):
        error_message = _deliver_message(**json.load(sys.stdin))
    print(error_message or "")
    sys.exit(bool(error_message))
