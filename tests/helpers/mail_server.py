"""A real Dovecot on loopback."""

import grp
import imaplib
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from helpers.common import wait_until

PASSWORD = "pässword of the test"
ACCESS_TOKEN = "valid-access-token"
CONFIGURATION = """
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{directory}/certificate.pem
ssl_key = <{directory}/key.pem
auth_failure_delay = 0
first_valid_uid = 1
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=%{{env:WORD}}
}}
passdb {{
  driver = static
  mechanisms = xoauth2
  args = password={access_token}
}}
auth_mechanisms = plain xoauth2
import_environment = WORD
userdb {{
  driver = static
  args = uid={user} gid={group} home={directory}/mail/%u
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


@dataclass
class Dovecot:
    directory: Path
    port: int
    tls_port: int


@dataclass
class Mailbox:
    server: Dovecot
    user: str

    @property
    def address(self):
        return f"imap://127.0.0.1:{self.server.port}/INBOX"

    @contextmanager
    def open_session(self):
        with imaplib.IMAP4("127.0.0.1", self.server.port) as client:
            client.authenticate("PLAIN", lambda _: f"\0{self.user}\0{PASSWORD}".encode())
            yield client

    def deliver(self, *mails: bytes, folder="INBOX"):
        with self.open_session() as client:
            client.create(folder)
            for mail in mails:
                assert client.append(folder, None, None, mail)[0] == "OK"

    def reset_uids(self):
        """Delete the server's index, which results in a new UIDVALIDITY and UIDs that start at 1."""
        maildir = self.server.directory / "mail" / self.user / "Maildir"
        for file in [*maildir.glob("dovecot-uidlist*"), *maildir.glob("dovecot*.index*")]:
            file.unlink()

    def get_status(self, name):
        with self.open_session() as client:
            return int(client.status("INBOX", f"({name})")[1][0].split()[-1].rstrip(b")"))


@pytest.fixture(scope="session")
def dovecot():
    if not (program := shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("Dovecot is not installed (apt install dovecot-imapd)")
    user = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_server(("127.0.0.1", 0)) as tls_listener:
        port = listener.getsockname()[1]
        tls_port = tls_listener.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "mail").mkdir()
        os.chown(directory / "mail", user.pw_uid, user.pw_gid)
        openssl_command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        files = "-addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem"
        subprocess.run(f"{openssl_command} {files}".split(), cwd=directory, check=True, capture_output=True)
        owner = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        values = {"directory": directory, "port": port, "tls_port": tls_port, "access_token": ACCESS_TOKEN}
        (directory / "conf").write_text(CONFIGURATION.format(**values, **owner))
        with subprocess.Popen(
            [program, "-F", "-c", directory / "conf"], env=os.environ | {"WORD": PASSWORD}
        ) as process:
            try:
                wait_until(lambda: process.poll() is not None or _is_listening(port), 20)
                assert process.poll() is None
                yield Dovecot(directory, port, tls_port)
            finally:
                process.terminate()


@pytest.fixture
def mailbox(dovecot):
    return Mailbox(dovecot, f"u{os.urandom(4).hex()}")


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
