"""Decodes bytes to text, for files, documents, pages, feeds and mail."""

import codecs
import re

_BYTE_ORDER_MARKS = {  # UTF-32 first, because its little-endian mark starts with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_BROWSER_ENCODINGS = {  # https://encoding.spec.whatwg.org/#names-and-labels, by Python's codec name
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "utf-16": "utf-16-le",
}
# Servers and mail clients declare the first two for any content. Browsers do not support the others.
_IGNORED_ENCODINGS = {"ascii", "utf-8", "utf-7", "idna", "punycode", "unicode-escape", "raw-unicode-escape"}
_LEGACY_ENCODINGS = [*(f"cp{number}" for number in (*range(1250, 1258), 932, 949)), "gb18030", "big5hkscs", "euc_jp"]
_MARKUP_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]{0,200}?(?:charset|encoding)\s*=\s*["']?([\w-]{1,40})""", re.I)
_NON_ASCII_BYTE = re.compile(rb"[\x80-\xff]")
_BINARY_CHARACTER = re.compile(r"[\x00-\x06\x0e-\x19]")
_SAMPLE_BYTES = 2**16
_HEADER_BYTES = 8192


def decode_text(data: bytes, charset: str | None = None, *, is_markup: bool = False) -> str:
    """Decode `data` as `detect_encoding` says, without its byte order mark. Invalid bytes become U+FFFD."""
    return data.decode(detect_encoding(data, charset, is_markup=is_markup), "replace").removeprefix("\ufeff")


def detect_encoding(data: bytes, charset: str | None = None, *, is_markup: bool = False) -> str:
    """Return the name of the codec for `data`. That codec decodes a byte order mark to U+FEFF.

    The precedence is: byte order mark, `charset`, valid UTF-8, the markup's own declaration, mostly valid UTF-8,
    charset-normalizer.

    Args:
        charset: The label that a Content-Type header declares. An unknown label is ignored.
        is_markup: Whether `data` is HTML or XML, which can declare its own charset.
    """
    if encoding := _get_bom_encoding(data) or _resolve_charset(charset):
        return encoding
    non_ascii = None if data.isascii() else _NON_ASCII_BYTE.search(data)
    start = max(non_ascii.start() - 100, 0) if non_ascii else 0
    sample = data[start : start + _SAMPLE_BYTES] if non_ascii else b""
    if len(sample) == _SAMPLE_BYTES and (end := max(sample.rfind(b"\n"), sample.rfind(b" "))) > _HEADER_BYTES:
        sample = sample[:end]  # truncation may have split a character
    valid_count, invalid_count = _count_utf8_sequences(sample)
    if valid_count and not invalid_count:
        return "utf-8"
    if is_markup and (declaration := _MARKUP_CHARSET.search(data[:_HEADER_BYTES])):
        encoding = _resolve_charset(declaration[1].decode())
        if encoding and not encoding.startswith("utf-"):  # the declaration was readable, so it is not UTF-16
            return encoding
    return "utf-8" if valid_count >= invalid_count else _guess_legacy_encoding(sample)


def is_binary(data: bytes) -> bool:
    """Return whether `data`, which may be only the start of a file, is not text. A stray NUL leaves it text."""
    header = data[:_HEADER_BYTES].decode(_get_bom_encoding(data) or "latin-1", "replace")
    return header.startswith("%PDF-") or len(_BINARY_CHARACTER.findall(header)) > 1 + len(header) // 100


def _get_bom_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)


def _resolve_charset(charset: str | None) -> str | None:
    if not charset:
        return None
    label = re.sub(r"^x-|(?<=8859-8)-i$", "", charset.strip(" \t\"'").lower()).replace("windows-874", "cp874")
    try:
        name = codecs.lookup(label).name
        if name in _IGNORED_ENCODINGS:
            return None
        b"test".decode(name, "replace")  # raises for a codec that is not a text encoding, such as base64
    except LookupError, ValueError:
        return None
    return _BROWSER_ENCODINGS.get(name, name)


def _count_utf8_sequences(sample: bytes) -> tuple[int, int]:
    """Return the numbers of valid multi-byte sequences and of invalid sequences in `sample`."""
    valid_text = sample.decode(errors="ignore")
    invalid_count = len(sample.decode(errors="replace")) - len(valid_text)
    return len(valid_text) - len(valid_text.encode("ascii", "ignore")), invalid_count


def _guess_legacy_encoding(sample: bytes) -> str:
    """Prefer Windows-1252 where it is plausible, as browsers do: a short text fits many code pages equally well."""
    from charset_normalizer import from_bytes  # imported here because most text is UTF-8

    lines = b"\n".join(line for line in sample.splitlines() if not line.isascii())  # ASCII would dilute the score
    if len(_NON_ASCII_BYTE.findall(lines)) < 4 or from_bytes(lines, cp_isolation=["cp1252"], threshold=0.5):
        return "cp1252"
    best_match = from_bytes(lines, cp_isolation=_LEGACY_ENCODINGS, preemptive_behaviour=False).best()
    return best_match.encoding if best_match else "cp1252"
