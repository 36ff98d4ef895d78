"""Secret records, the syntax that references a secret, and the redaction of secret values."""

import base64
import html
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line
from trillian_actors.records.base import Record

SECRET_REFERENCE = re.compile(r"\$\{secret:\s*([^{}]*?)\s*\}", re.IGNORECASE)
MIN_SECRET_LENGTH = 6  # a shorter value cannot be distinguished from ordinary text
MAX_SECRET_LENGTH = 65_536
MIN_PART_LENGTH = 16  # a part of a value that is at least this long is redacted by itself
MAX_URL_SECRET_CHARACTERS = 4096


class Secret(Record):
    id: str  # tenant/project/NAME
    sealed: bytes  # the encrypted value
    author: str
    changed: float

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]


def normalize_secret_name(text: str) -> str:
    name = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        displayed_name = truncate_to_line(re.split(r"[=\s]", name)[0], 20)  # the value in NAME=VALUE must not be echoed
        raise InvalidArgumentError(
            f"A secret's name has up to 64 letters, digits and _ . - and nothing else; correct {displayed_name}."
        )
    return name.upper()


def redact_secret_values(text: str, values: Mapping[str, str]) -> str:
    """Replace each of `values` in `text` with [secret:NAME], in every encoding that a service is likely to echo."""
    forms = {form: name for name, value in values.items() for form in _list_encoded_forms(value) if form in text}
    forms |= {form: name for name, value in values.items() for form in _find_url_forms(text, value)}
    if not forms:
        return text
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    return re.sub(pattern, lambda match: f"[secret:{forms[match[0]]}]", text)


def _find_url_forms(text: str, value: str) -> set[str]:
    """Return the occurrences of `value` in `text`, whichever of its characters a client or server has escaped."""
    return {form for pattern in _compile_url_patterns(value) for form in pattern.findall(text)}


@lru_cache(maxsize=256)
def _compile_url_patterns(value: str) -> list[re.Pattern[str]]:
    if len(value) > MAX_URL_SECRET_CHARACTERS:
        return []
    parts = {value}
    if url_match := re.fullmatch(r"[\w+]+://[^/?]*([^#]*).*", value):  # its path with its query, and each query value
        parts |= {
            part
            for part in (url_match[1], *re.findall(r"[?&][^=&]*=([^&]*)", url_match[1]))
            if len(part) >= MIN_PART_LENGTH
        }
    decoded_parts = {unquote(part, errors="surrogateescape") for part in parts}
    return [
        re.compile("".join(map(_build_character_pattern, part)))
        for part in decoded_parts
        if len(part) >= MIN_SECRET_LENGTH
    ]


def _build_character_pattern(character: str) -> str:
    """Match `character` as it is, percent-encoded up to three times, or escaped for HTML or JSON."""
    if character.isascii() and character.isalnum():  # no encoder escapes these
        return character
    alternatives = []
    for variant in "+ " if character in "+ " else character:
        alternatives.append(
            "".join(f"%(?:25){{0,2}}(?i:{byte:02x})" for byte in variant.encode(errors="surrogateescape"))
        )
        escaped_forms = (html.escape(variant), f"\\u{ord(variant):04x}", variant.replace("/", "\\/"), variant)
        alternatives += map(re.escape, dict.fromkeys(escaped_forms))
    return f"(?:{'|'.join(alternatives)})"


@lru_cache(maxsize=256)
def _list_encoded_forms(value: str) -> set[str]:
    data = value.encode()
    forms = {value, " ".join(value.split()), data.hex(), data.hex().upper(), html.escape(value)}
    # The lines of a key file, the token after "Bearer", and the password and path of a URL.
    forms |= {part.strip() for part in (*value.splitlines(), *value.split()) if len(part.strip()) >= MIN_PART_LENGTH}
    if url_match := re.fullmatch(r"[\w+]+://(?:[^/@:]*:([^/@]*)@)?[^/]*(.*)", value):
        forms.add(url_match[1] or "")
        if len(url_match[2]) >= MIN_PART_LENGTH:
            forms.add(url_match[2])
    forms.add(html.escape(value).replace("&#x27;", "&#39;"))
    forms |= {html.escape(value, quote=False), repr(value)[1:-1], repr(data)[2:-1]}
    for quoted in (quote(value), quote(value, safe=""), quote_plus(value), quote(value, safe="/?:@!$'()*,")):
        forms |= {quoted, re.sub("%..", lambda escape: escape[0].lower(), quoted)}
    for escaped in (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
        forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1]}
        forms.add(re.sub("[<>&]", lambda char: f"\\u{ord(char[0]):04x}", escaped))  # as Go writes JSON
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(data).decode())
        for shift in range(3):  # inside a longer text, as in Basic authentication
            forms.add(encode(bytes(shift) + data).decode()[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6])
    return {form for form in forms if len(form) >= MIN_SECRET_LENGTH}
