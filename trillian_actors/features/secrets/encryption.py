"""Encrypts secrets with the instance's key, which is stored in neither the database nor a backup."""

import hashlib
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trillian_actors.exceptions import ConfigurationError
from trillian_actors.store import Db

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_FILE = "secret.key"
KEY_VARIABLE = "TRILLIAN_SECRET_KEY"
MIN_KEY_LENGTH = 32
NONCE_BYTES = 12


def encrypt(db: Db, home: Path, text: str, associated_data: str) -> bytes:
    """Encrypt `text`. `associated_data` identifies its record, so that the result cannot be moved to another."""
    if not _read_key(home):
        _create_key_file(db, home)
    nonce = os.urandom(NONCE_BYTES)
    return nonce + _create_cipher(home).encrypt(nonce, text.encode(), associated_data.encode())


def decrypt(home: Path, ciphertext: bytes, associated_data: str) -> str:
    from cryptography.exceptions import InvalidTag

    with suppress(InvalidTag):
        if _read_key(home):
            return (
                _create_cipher(home)
                .decrypt(ciphertext[:NONCE_BYTES], ciphertext[NONCE_BYTES:], associated_data.encode())
                .decode()
            )
    name = associated_data.rpartition("/")[2]
    raise ConfigurationError(
        f"{name} was encrypted with a key that {socket.gethostname()} lacks. Copy {KEY_FILE} "
        f"into TRILLIAN_HOME there, or set {KEY_VARIABLE}. If the key is lost, remove it and set it again."
    )


def _read_key(home: Path) -> bytes:
    key = os.environb.get(KEY_VARIABLE.encode(), b"").strip()
    with suppress(FileNotFoundError):
        key = key or (home / KEY_FILE).read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
    if 0 < len(key) < MIN_KEY_LENGTH:
        raise ConfigurationError(
            f"{KEY_VARIABLE} or {KEY_FILE} is too short. Take the output of `openssl rand -hex 32`."
        )
    return key


def _create_cipher(home: Path) -> AESGCM:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.sha256(_read_key(home)).digest())


def _create_key_file(db: Db, home: Path) -> None:
    """Create the key file, but only for an embedded instance in `home`. Nodes could not use a client's key."""
    deployment = db.deployments.get_current()
    if deployment and not (deployment.embedded and deployment.holder.partition(":")[2] == str(home)):
        raise ConfigurationError(
            f"This machine lacks the key for secrets. Give it and every node the same {KEY_VARIABLE}, "
            f"or the same {KEY_FILE} in TRILLIAN_HOME; `openssl rand -hex 32` makes one."
        )
    with tempfile.NamedTemporaryFile("w", dir=home) as temporary_file, suppress(FileExistsError):
        temporary_file.write(f"{secrets.token_hex(32)}\n")
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        os.link(temporary_file.name, home / KEY_FILE)  # atomic, and fails if another process was first
