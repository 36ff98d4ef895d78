"""Converts an e-mail message to a trigger item, and its attachments to documents."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from email import message_from_bytes
from email.message import EmailMessage, Message
from email.policy import EmailPolicy
from mimetypes import guess_extension
from typing import Any

from trillian_actors.features.triggers.sources.context import SourceEntry
from trillian_actors.network import markup
from trillian_actors.records.triggers import compute_digest
from trillian_actors.utils.decoding import decode_text
from trillian_actors.utils.validation import normalize_document_path, truncate_middle, truncate_to_max_bytes

MAX_ATTACHMENTS = 50
MAX_BODY_BYTES = 600_000
FORWARDED_HEADERS = ("From", "Reply-To", "To", "Cc", "Date", "Subject")


class _Policy(EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        """Headers should be ASCII, but many are UTF-8 or Latin-1."""
        return super().header_fetch_parse(name, decode_text(value.encode(errors="surrogateescape")))


_POLICY: Any = _Policy()


def compute_message_id(data: bytes) -> str | None:
    """Return a digest of the identifying headers, or None without a Message-ID: hash the whole message then.

    Message-ID alone is not enough, because some senders use the same one for all their messages.
    """
    headers = {name.lower(): value for name, value in message_from_bytes(data).raw_items()}
    parts = [" ".join(headers.get(name, "").split()) for name in ("message-id", "from", "date", "subject")]
    return compute_digest(parts).hex() if parts[0].strip("<>") else None


def build_entry(data: bytes, id: str, trigger_name: str) -> SourceEntry:
    item: dict[str, Any] = {
        "from": "",
        "name": "",
        "to": [],
        "reply_to": [],
        "subject": "",
        "date": None,
        "text": "",
        "attachments": [],
    }
    source_entry = SourceEntry(id, item)
    message = EmailMessage()
    with _record_errors(item):
        message = message_from_bytes(data, policy=_POLICY)
        item["subject"] = " ".join(message.get("Subject", "").split())
    with _record_errors(item):
        item["from"], item["name"] = _parse_sender(message)
        item["to"] = [address.addr_spec for address in _get_addresses(message, "To") + _get_addresses(message, "Cc")]
        item["reply_to"] = [address.addr_spec for address in _get_addresses(message, "Reply-To")]
    with _record_errors(item):
        item["date"] = sent_time.isoformat() if (sent_time := getattr(message["Date"], "datetime", None)) else None
    with _record_errors(item):
        attachments: list[Any] = []
        item["text"] = truncate_middle(_render_part(message, attachments), MAX_BODY_BYTES)
        _add_attachments(source_entry, attachments, f"mail/{trigger_name}/{id}/")
    return source_entry


@contextmanager
def _record_errors(item: dict[str, Any]) -> Iterator[None]:
    """Record an exception as a note in `item`, so that a malformed message does not block later ones."""
    try:
        yield
    except Exception:
        item["note"] = "A part of this mail is broken, and is left out."


def _parse_sender(message: Message) -> tuple[str, str]:
    """Return the address and display name. The parser mistakes an unquoted `Doe, John <j@x.org>` for two addresses."""
    first_address = next(iter(_get_addresses(message, "From")), None)
    raw_header = next((value for name, value in message.raw_items() if name.lower() == "from"), "")
    if not (first_address and first_address.domain) and (match := re.search(r"<([^<>\s]+@[^<>\s]+)>\s*$", raw_header)):
        name, address = (
            str(_POLICY.header_fetch_parse("Subject", part)) for part in (raw_header[: match.start()], match[1])
        )
        return address, name.strip()
    return (first_address.addr_spec, first_address.display_name) if first_address else ("", "")


def _get_addresses(message: Message, name: str) -> list[Any]:
    return list(getattr(message[name], "addresses", ()))


def _render_part(part: Any, attachments: list[Any]) -> str:
    """Return the text of `part`, and append its attachments, also those of a forwarded mail, to `attachments`."""
    if not part.is_multipart():
        if _is_body(part):
            return _render_body(part)
        attachments.append(part)
        return ""
    children = part.get_payload()
    if part.get_content_type() in ("message/rfc822", "message/global"):
        return _render_forwarded(part, attachments)
    if part.get_content_maintype() == "message":  # a delivery status, whose content is blocks of headers
        texts = [f"{_render_headers(child, child.keys())}\n{_render_part(child, attachments)}" for child in children]
        return "\n".join(text.strip() for text in texts).strip()
    texts = [_render_part(child, attachments) for child in children]
    if part.get_content_subtype() == "alternative":
        return markup.merge_alternatives(texts)
    return "\n\n".join(filter(None, texts))


def _render_forwarded(part: Any, attachments: list[Any]) -> str:
    message = part.get_payload(0)
    if part.get("Content-Transfer-Encoding", "").lower() == "base64" and not message.keys():  # not valid, but common
        message = message_from_bytes(base64.b64decode(_decode_payload(message)), policy=_POLICY)
    headers = _render_headers(message, FORWARDED_HEADERS)
    return f"[Forwarded message]\n{headers}\n\n{_render_part(message, attachments)}\n[End of forwarded message]"


def _render_headers(message: Any, names: Iterable[str]) -> str:
    """Each value is read as unstructured text, so that a malformed address is kept as it is."""
    selected_names = {name.lower() for name in names}
    return "\n".join(
        f"{name}: {' '.join(_POLICY.header_fetch_parse('Subject', value).split())}"
        for name, value in message.raw_items()
        if name.lower() in selected_names
    )


def _is_body(part: Any) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return is_text and not part.get_filename() and not part.is_attachment()


def _render_body(part: Any) -> str:
    is_html = part.get_content_subtype() == "html"
    text = decode_text(_decode_payload(part), part.get_content_charset(), is_markup=is_html)
    return markup.convert_to_markdown(text) if is_html else text.replace("\r\n", "\n").strip()


def _decode_payload(part: Any) -> bytes:
    return part.get_payload(decode=True) or b""


def _add_attachments(source_entry: SourceEntry, parts: list[Any], path_prefix: str) -> None:
    for number, part in enumerate(parts[:MAX_ATTACHMENTS], 1):
        content_type = part.get_content_type()
        name = truncate_to_max_bytes(part.get_filename() or f"attachment{guess_extension(content_type) or ''}")
        safe_name = re.sub(r"[\x00-\x1f\x7f-\x9f/\\]", "_", name)[-150:].strip().lstrip(". ").strip() or "attachment"
        path = normalize_document_path(path_prefix + safe_name)
        path = normalize_document_path(f"{path_prefix}{number}/{safe_name}") if path in source_entry.files else path
        source_entry.files[path] = _decode_payload(part)
        source_entry.data["attachments"].append(
            {"name": name, "type": content_type, "bytes": len(source_entry.files[path]), "path": path}
        )
    if len(parts) > MAX_ATTACHMENTS:
        source_entry.data["note"] = f"Only the first {MAX_ATTACHMENTS} of its {len(parts)} attachments were saved."
