"""Secrets are encrypted, scoped to a project, and redacted from results."""

import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.common import collect_tool_results, dump_database
from helpers.external_tools import SECRET, call_unlisted_tool, record_post_requests, write_tool_policy
from trillian_actors import TrillianError
from trillian_actors.features.secrets.service import SecretResolver
from trillian_actors.records.cluster import Deployment
from trillian_actors.records.secrets import redact_secret_values


def create_resolver(simulation, project="default", tenant="default", home=None):
    return SecretResolver(simulation.store.db, home or simulation.settings.home, tenant, project)


def test_secret_is_encrypted_and_scoped_to_project(simulation):
    simulation.client.secrets.set("default", "token", f"\ufeff{SECRET}\r\n")
    assert simulation.client.secrets.list("default") == ["TOKEN"]
    assert create_resolver(simulation).expand({"a": ["Bearer ${secret:Token}", 1]}) == {"a": [f"Bearer {SECRET}", 1]}
    key = simulation.settings.home / "secret.key"
    assert key.stat().st_mode & 0o777 == 0o600
    assert not any(text in dump_database(simulation) for text in ("en+", key.read_text().strip()))
    simulation.client.secrets.remove("default", "TOKEN")
    simulation.client.secrets.set("default", "OTHER", SECRET)
    for scope, name in (({}, "TOKEN"), ({"project": "docs"}, "OTHER"), ({"tenant": "other"}, "OTHER")):
        with pytest.raises(TrillianError, match=f"trillian secret set {name}"):
            create_resolver(simulation, **scope).expand(f"${{secret:{name}}}")


def test_secret_set_error_omits_value(simulation):
    writer = simulation.connect("writer")
    simulation.client.grants.add("writer", "default", "WRITER")
    for client, name, value in (
        (writer, "A", "xyzzy-1"),
        (simulation.client, "A", "xyzzy"),
        (simulation.client, "A=xyzzy-1", ""),
    ):
        with pytest.raises(TrillianError) as error:
            client.secrets.set("default", name, value)
        assert "xyzzy" not in str(error.value)
    assert not simulation.client.secrets.list("default")


def test_missing_key_is_reported_and_not_regenerated(simulation, tmp_path, monkeypatch):
    simulation.client.secrets.set("default", "A", SECRET)
    key = (tmp_path / "secret.key").read_text()
    (tmp_path / "secret.key").unlink()
    for operation in (
        lambda: create_resolver(simulation).expand("${secret:A}"),
        lambda: simulation.client.secrets.set("default", "B", SECRET),
    ):
        with pytest.raises(TrillianError, match=r"Copy secret\.key"):
            operation()
    simulation.store.db.deployments.upsert(
        Deployment(holder="head:/", code="", fingerprint="", ray_address="", embedded=False)
    )
    with pytest.raises(TrillianError, match="every node the same"):
        simulation.client.secrets.set("default", "A", SECRET)
    monkeypatch.setenv("TRILLIAN_SECRET_KEY", key)
    assert create_resolver(simulation).expand("${secret:A}") == SECRET
    assert not (tmp_path / "secret.key").exists()


@given(st.text(min_size=6).filter(lambda text: text not in "[secret:A]"), st.binary(max_size=5))
def test_redaction_covers_common_encodings(value, prefix):
    data = value.encode()
    forms = [value, quote(value), quote_plus(value), json.dumps(value), repr(value), data.hex()]
    for form in (*forms, base64.b64encode(prefix + data + b"!").decode()):
        result = redact_secret_values(form, {"A": value})
        assert "[secret:A]" in result
        assert value not in result
    assert redact_secret_values("other", {"A": value}) == "other"


@pytest.mark.parametrize(
    ("value", "response_text"),
    [
        ("https://chat.example.com/hooks/T01/xyzzy", "Cannot POST /hooks/T01/xyzzy"),
        ("postgres://me:xyzzy-1@db/main", "password=xyzzy-1"),
        ("Bearer xyzzy-0123456789", "Unknown token xyzzy-0123456789"),
        ("xyzzy<&>1", r"xyzzy\u003c\u0026\u003e1"),
        ("xyzzy'1", "xyzzy&#39;1"),
    ],
)
def test_redaction_covers_secret_substrings(value, response_text):
    assert "xyzzy" not in redact_secret_values(response_text, {"A": value})


def test_secret_url_is_expanded_and_not_stored(simulation, trillian, site):
    posts = record_post_requests(site)
    simulation.client.secrets.set("default", "HOOK", f"{site.url}/hooks/xyzzy")
    write_tool_policy(simulation.client, tools={"http_request": {"pin": {"url": "${secret:HOOK}", "method": "post"}}})
    collect_tool_results(simulation, trillian, call_unlisted_tool("http_request", body="Hello"))
    simulation.client.requests.approve(simulation.client.requests.list()[0].id)
    simulation.settle()
    assert posts == [("/hooks/xyzzy", "Hello")]
    assert "xyzzy" not in dump_database(simulation)


def test_pinned_secret_is_sent_only_to_matching_url(simulation, trillian, site):
    posts = record_post_requests(site)
    url = f"{site.url}/issues/7/comments"
    simulation.client.secrets.set("default", "TOKEN", SECRET)
    rule = {"action": "allow", "pin": {"headers": {"Authorization": "Bearer ${secret:TOKEN}"}}}
    write_tool_policy(simulation.client, tools={"http_request": rule})
    post = call_unlisted_tool("http_request", url=url, method="POST", body="${secret:TOKEN}")
    assert "must also pin or match its url" in collect_tool_results(simulation, trillian, post)[0]
    match = [{"method": "POST", "url": f"{site.url}/issues/*/comments"}, {"method": "GET", "url": f"{site.url}/pulls"}]
    write_tool_policy(simulation.client, tools={"http_request": rule | {"match": match}})
    unmatched_post = call_unlisted_tool("http_request", url=site.put("/pulls", []), method="POST", body="x")
    results = collect_tool_results(
        simulation, trillian, post, unmatched_post, call_unlisted_tool("http_request", url=f"{site.url}/pulls")
    )
    assert results[0] == "HTTP 201\nBearer [secret:TOKEN]"
    assert "denied" in results[1]
    assert results[2] == "HTTP 200\n[]"
    assert posts == [("/issues/7/comments", "${secret:TOKEN}")]
