"""XOAUTH2 on a real Dovecot, with a mock token endpoint that rotates its refresh token."""

import json
from urllib.parse import parse_qsl

import pytest

from helpers.common import dump_database
from helpers.fake_services import Service
from helpers.mail_server import ACCESS_TOKEN
from helpers.trigger_fixtures import list_received_items
from trillian_actors import TrillianError


class TokenEndpoint(Service):
    def __init__(self):
        super().__init__()
        self.forms = []
        self.refresh_token = "refresh-token-0"
        self.access_tokens = []  # returned before the valid one
        self.expires_in = 3600

    def handle_request(self, method, path, query, headers, body):
        form = dict(parse_qsl(body.decode()))
        self.forms.append(form)
        if form["grant_type"] == "refresh_token" and form["refresh_token"] != self.refresh_token:
            return 400, {"error": "invalid_grant", "error_description": f"{form['refresh_token']} expired"}, {}
        self.refresh_token = f"refresh-token-{len(self.forms)}"
        access_token = self.access_tokens.pop() if self.access_tokens else ACCESS_TOKEN
        return (
            200,
            {"access_token": access_token, "expires_in": self.expires_in, "refresh_token": self.refresh_token},
            {},
        )


@pytest.fixture
def endpoint(simulation):
    with TokenEndpoint() as server:
        simulation.settings.private_hosts = ["127.0.0.1", server.address]
        simulation.client.secrets.set("default", "TOKEN", server.refresh_token)
        yield server


def apply_trigger(trillian, mailbox, endpoint, **settings):
    source = {
        "imap": mailbox.address,
        "user": mailbox.user,
        "oauth": {"tokenUrl": endpoint.url, "clientId": "app"} | settings,
    }
    trillian.triggers.apply(json.dumps({"name": "mail", "every": "5m", "task": "Look.", "sources": [source]}))


def test_access_token_is_refreshed_and_cached(simulation, trillian, mailbox, endpoint):
    apply_trigger(trillian, mailbox, endpoint, refreshToken="${secret:TOKEN}")
    endpoint.access_tokens = ["revoked"]
    endpoint.expires_in = 1
    simulation.poll()
    assert len(endpoint.forms) == 2
    assert not trillian.triggers.get("mail").retries
    endpoint.expires_in = 3600
    mailbox.deliver(b"Subject: New\r\n\r\nText")
    simulation.poll(300)
    simulation.poll(300)
    assert len(endpoint.forms) == 3
    assert [item["subject"] for item in list_received_items(simulation)] == ["New"]
    assert "refresh-token" not in dump_database(simulation)
    assert ACCESS_TOKEN not in dump_database(simulation)
    simulation.client.secrets.set("default", "TOKEN", "outdated-token")
    with pytest.raises(TrillianError, match=r"invalid_grant \[secret:TOKEN\] expired.*Sign in again"):
        trillian.triggers.run("mail")


def test_client_credentials_grant_sends_expected_form(trillian, mailbox, endpoint):
    apply_trigger(trillian, mailbox, endpoint, clientSecret="${secret:TOKEN}", scope="mail")
    trillian.triggers.run("mail")
    expected = {
        "grant_type": "client_credentials",
        "client_id": "app",
        "client_secret": "refresh-token-0",
        "scope": "mail",
    }
    assert endpoint.forms == [expected]


def test_invalid_oauth_settings_are_refused(trillian, mailbox, endpoint):
    for settings, cause in [
        ({}, "add `refreshToken`"),
        ({"refreshToken": "plain"}, "trillian secret set"),
        ({"refreshToken": "${secret:TOKEN}", "tokenUrl": "http://login.test/"}, "starts with https"),
    ]:
        with pytest.raises(TrillianError, match=cause):
            apply_trigger(trillian, mailbox, endpoint, **settings)
