"""Validates and normalizes the texts, names and paths that enter the system."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator

from trillian_actors.exceptions import InvalidArgumentError, truncate_to_line

MAX_TEXT_BYTES = 2**20
MAX_PATH_CHARACTERS = 500
TENANT_PROJECT = "_tenant"
USER_PROJECT_PREFIX = "_user_"  # followed by the user's name
SYSTEM_DIRECTORY = "_vance"

_OMISSION_NOTE_BYTES = 80
_NAME = re.compile(r"[^\W_][\w.@-]{0,62}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def validate_text(text: str) -> str:
    try:
        byte_count = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidArgumentError("The text is not valid Unicode; save it as UTF-8.") from None
    if byte_count > MAX_TEXT_BYTES:
        raise InvalidArgumentError(
            f"The text has {byte_count:,} bytes and the limit is 1 MB; split it into several documents."
        )
    return text


def validate_nonempty_text(text: str) -> str:
    if not text.strip():
        raise InvalidArgumentError("The text is empty; say what you want.")
    return validate_text(text)


def validate_key(text: str) -> str:
    if len(validate_text(text)) > MAX_PATH_CHARACTERS:
        raise InvalidArgumentError(f"A key has at most {MAX_PATH_CHARACTERS} characters; use a hash of a longer one.")
    return text


def truncate_to_max_bytes(text: str) -> str:
    """Truncate `text` to the storage limit. Use it where the source cannot be asked for a shorter text."""
    return truncate_middle(text, MAX_TEXT_BYTES)


def truncate_middle(text: str, max_bytes: int) -> str:
    """Return at most `max_bytes` of `text` as UTF-8: its head and its tail, where a log has its error."""
    data = text.encode(errors="replace")
    if len(data) <= max_bytes:
        return data.decode()
    part_bytes = max(max_bytes - _OMISSION_NOTE_BYTES, 0) // 2
    head = data[:part_bytes].decode(errors="ignore")
    tail = data[len(data) - part_bytes :].decode(errors="ignore")
    return head + describe_omission(len(data) - len(head.encode()) - len(tail.encode())) + tail


def describe_omission(byte_count: int) -> str:
    return f"\n[{byte_count:,} bytes are omitted here because of the size limit.]\n"


def normalize_name(text: str) -> str:
    """Validate the name of a tenant, user or project, and return it in lower case."""
    name = unicodedata.normalize("NFC", text.strip().lower())
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{truncate_to_line(text, 80)!r} is not a valid name; use up to 63 letters, digits and . _ - @, "
            "starting with a letter or digit."
        )
    return name


def normalize_project_name(text: str) -> str:
    name = text.strip().lower()
    if re.fullmatch(rf"{USER_PROJECT_PREFIX}_trillian-[a-z0-9]+-[0-9]+", name):  # a permanent Trillian's project
        return name
    if name.startswith(USER_PROJECT_PREFIX):
        return USER_PROJECT_PREFIX + normalize_name(name.removeprefix(USER_PROJECT_PREFIX))
    return TENANT_PROJECT if name == TENANT_PROJECT else normalize_name(text)


def normalize_path_prefix(text: str) -> str:
    """Return the canonical form of a path, so that another spelling cannot bypass a rule about it."""
    text = unicodedata.normalize("NFC", validate_text(text)).replace("\\", "/")
    parts = [part.strip() for part in text.split("/") if part.strip() not in ("", ".")]
    path = "/".join(parts)
    if ".." in parts or _CONTROL_CHARACTER.search(path) or len(path) > MAX_PATH_CHARACTERS:
        raise InvalidArgumentError(
            f"{truncate_to_line(text, 80)!r} is not a valid path; use up to {MAX_PATH_CHARACTERS} characters, "
            "without '..' or control characters."
        )
    return f"{path}/" if path and text.endswith("/") else path


def normalize_document_path(text: str) -> str:
    path = normalize_path_prefix(text)
    if not path or path.endswith("/"):
        raise InvalidArgumentError(f"{text!r} is not a document path; give a path such as notes/plan.md.")
    return path


def is_system_path(path: str) -> bool:
    return path.partition("/")[0].lower() == SYSTEM_DIRECTORY


def normalize_guard_path(text: str) -> str:
    path = normalize_document_path(text)
    if not is_system_path(path):
        raise InvalidArgumentError(
            f"A guard script must be below {SYSTEM_DIRECTORY}/, where no worker can write; move it there."
        )
    return path


Text = Annotated[str, AfterValidator(validate_text)]
NonEmptyText = Annotated[str, AfterValidator(validate_nonempty_text)]
ProjectName = Annotated[str, AfterValidator(normalize_project_name)]
DocumentPath = Annotated[str, AfterValidator(normalize_document_path)]
PathPrefix = Annotated[str, AfterValidator(normalize_path_prefix)]
