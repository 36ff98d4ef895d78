"""HTTP, feed, page, IMAP and command sources of triggers."""

import base64
import json
import time

import pytest

from helpers.common import dump_database
from helpers.mail_server import PASSWORD
from helpers.trigger_fixtures import Site, list_received_items
from trillian_actors import TrillianError
from trillian_actors.features.triggers.sources import http, imap, mail

TOKEN = "s3cr3t-t0ken"


def apply_source(simulation, trillian, *lines):
    trillian.triggers.apply("name: w\nevery: 5m\ntask: Look.\nsources:\n  - " + "\n    ".join(lines))
    simulation.poll()
    assert not trillian.tasks()


def get_poll_error(trillian):
    return trillian.triggers.test("w")[1][0].problem


def format_link_header(url):
    return f'<{url}>; rel="next", <{url}>; rel="last"'


def test_http_finds_new_items_after_unchanged_first_page(simulation, trillian, site):
    site.put("/2", [{"id": 3}])
    apply_source(simulation, trillian, "http: " + site.put("/1", [{"id": 1}, {"id": 2}], Link=format_link_header("/2")))
    simulation.poll(300)
    assert [status for _, status, _ in site.requests] == [200, 200, 304, 304]
    site.put("/2", [{"id": 3}, {"id": 4}])
    simulation.poll(300)
    site.put("/2", [{"id": 3}, {"id": 4}], Link=format_link_header("/3"))  # the ETag is unchanged
    site.put("/3", [{"id": 5}])
    simulation.poll(3600)
    assert list_received_items(simulation) == [{"id": 4}, {"id": 5}]


def test_http_reads_items_and_next_url_from_body(simulation, trillian, site):
    site.put("/2", {"data": {"runs": []}, "more": None})
    apply_source(
        simulation,
        trillian,
        "http: " + site.put("/1", {"data": {"runs": [1]}, "more": "/2"}),
        "items: data.runs",
        "next: more",
    )
    site.put("/2", {"data": {"runs": [2]}})
    simulation.poll(300)
    assert list_received_items(simulation) == [2]
    site.put("/2", {"error": "gone"})
    assert "no list at data.runs" in get_poll_error(trillian)


@pytest.mark.parametrize("next_value", [2, "dXNlcjpV/MDYx=="])
def test_http_non_url_next_value_is_reported(simulation, trillian, site, next_value):
    apply_source(
        simulation, trillian, "http: " + site.put("/", {"runs": [1], "more": next_value}), "items: runs", "next: more"
    )
    assert "no URL at more" in get_poll_error(trillian)


def test_http_items_with_empty_id_stay_distinct(simulation, trillian, site):
    apply_source(simulation, trillian, "http: " + site.put("/", [{"id": "", "n": 1}]))
    url = site.put("/", [{"id": "", "n": 1}, {"id": "", "n": 2}])
    simulation.poll(300)
    assert list_received_items(simulation) == [{"id": "", "n": 2}]
    [poll_result] = trillian.triggers.test(f"name: k\nevery: 5m\ntask: x\nkey: item.id\nsources:\n- http: {url}")[1]
    assert "empty `key`" in poll_result.problem


def test_feed_secret_url_is_expanded_and_not_stored(simulation, trillian, site):
    simulation.client.secrets.set("default", "FEED", site.put(f"/{TOKEN}", build_rss()))
    apply_source(simulation, trillian, "feed: ${secret:FEED}")
    site.put(f"/{TOKEN}", build_rss("<title>New</title>"))
    simulation.poll(300)
    assert [item["title"] for item in list_received_items(simulation)] == ["New"]
    assert TOKEN not in dump_database(simulation)
    simulation.client.secrets.set("default", "FEED", f"http://[{TOKEN}")
    assert "not a valid http" in get_poll_error(trillian)


def test_http_unbounded_pagination_requires_pages(simulation, trillian, site, monkeypatch):
    monkeypatch.setattr(http, "MAX_PAGES", 4)
    url = site.put("/1", [1], Link=format_link_header("/1"))
    apply_source(simulation, trillian, f"http: {url}")
    assert "pages: 2" in get_poll_error(trillian)
    apply_source(simulation, trillian, f"http: {url}", "pages: 2")
    assert get_poll_error(trillian) is None


def test_http_secret_stays_on_origin_and_is_not_stored(simulation, trillian, site):
    simulation.client.secrets.set("default", "TOKEN", TOKEN)
    with Site() as other_site:
        site.put("/moved", b"", 302, Location=other_site.put("/end", []))
        site.put(
            f"/2?key={TOKEN}",
            [],
            Link=format_link_header(other_site.put("/3", [], Link=format_link_header(f"{site.url}/moved"))),
        )
        site.put("/1", [], Link=format_link_header(f"/2?key={TOKEN}"))
        apply_source(simulation, trillian, f"http: {site.url}/1", "headers: {X-Key: 'Bearer ${secret:TOKEN}'}")
        site.put("/1", [{"id": TOKEN}], Link=format_link_header(f"/2?key={TOKEN}"))
        simulation.poll(300)
    assert {headers["X-Key"] for *_, headers in site.requests} == {f"Bearer {TOKEN}"}
    assert [headers["X-Key"] for *_, headers in other_site.requests] == [None] * 4
    assert len(list_received_items(simulation)) == 1
    assert TOKEN not in dump_database(simulation)


def test_http_private_address_and_missing_secret_are_reported(simulation, trillian, site):
    apply_source(simulation, trillian, "http: " + site.put("/", []) + "${secret:NONE}")
    assert "trillian secret set NONE" in get_poll_error(trillian)
    simulation.settings.private_hosts = []
    apply_source(simulation, trillian, f"http: {site.url}")
    assert "private_hosts" in get_poll_error(trillian)
    assert not site.requests


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda: {"Retry_After": "2000"}),
        (403, lambda: {"X_RateLimit_Remaining": "0", "X_RateLimit_Reset": int(time.time()) + 2000}),
        (429, lambda: {"X_RateLimit_Remaining": "0", "X_RateLimit_Reset": int(time.time() + 2000) * 1000}),
        (200, lambda: {"X_RateLimit_Remaining": "0", "X_RateLimit_Reset": int(time.time()) + 2000}),
    ],
)
def test_http_rate_limit_delays_next_poll(simulation, trillian, site, status, headers):
    apply_source(simulation, trillian, "http: " + site.put("/", [], status, **headers()))
    for _ in range(6):
        simulation.poll(300)
    assert len(site.requests) == 1
    simulation.poll(300)
    assert len(site.requests) == 2


def build_rss(*items, head='<?xml version="1.0" encoding="ISO-8859-1"?>', encoding="latin-1"):
    body = "".join(f"<item>{item}</item>" for item in items)
    return f'{head}<rss version="2.0"><channel><title>News</title>{body}</channel></rss>'.encode(encoding)


@pytest.mark.parametrize(
    ("head", "encoding", "content_type"),
    [
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1", "text/xml"),
        ('\n<?xml version="1.0" encoding="windows-1252"?>', "cp1252", "application/rss+xml"),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-16", "application/xml"),
        ('<?xml version="1.0"?>', "utf-8-sig", "text/html"),
        ("", "latin-1", "application/xml; charset=iso-8859-1"),
        ("", "utf-8", "text/xml"),
    ],
)
def test_feed_without_ids_is_decoded_and_deduplicated(simulation, trillian, site, head, encoding, content_type):
    def publish_feed(*items):
        site.put("/feed", build_rss(*items, head=head, encoding=encoding), Content_Type=content_type)
        simulation.poll(300)

    old_entry = "<title>Old</title><link>/all</link>"
    untitled_entry = "<description>Bloß Text &amp; mehr</description>"
    publish_feed(old_entry)
    apply_source(simulation, trillian, f"feed: {site.url}/feed")
    new_entry = "<title>Grüße</title><link>/all</link><description>&lt;p&gt;Café {}&lt;/p&gt;</description>"
    publish_feed(untitled_entry, new_entry.format("one"), old_entry)
    publish_feed(old_entry, new_entry.format("edited"), untitled_entry)
    assert [(item["title"], item["text"], item["link"], item["date"]) for item in list_received_items(simulation)] == [
        ("Grüße", "Café one", f"{site.url}/all", None),
        ("", "Bloß Text & mehr", "", None),
    ]


def test_feed_tolerates_malformed_entry(simulation, trillian, site):
    apply_source(simulation, trillian, "feed: " + site.put("/", build_rss()))
    empty = '<encoded xmlns="http://purl.org/rss/1.0/modules/content/"></encoded>'
    surrogate_entry = "<description>&#55357;&#56832; &#xD83D;&#xDE00; &#xd83d; &#55000;</description>"
    site.put("/", build_rss(f"<description>Short</description>{empty}", surrogate_entry))
    simulation.poll(300)
    assert [item["text"] for item in list_received_items(simulation)] == [f"😀 😀 \ufffd {chr(55000)}", "Short"]


def test_feed_deduplicates_atom_by_id_and_rejects_html(simulation, trillian, site):
    def build_atom(*titles):
        entry = "<entry><id>urn:{}</id><title>{}</title><updated>2026-01-02T03:04:05+01:00</updated></entry>"
        entries = "".join(map(entry.format, "ab", titles, strict=False))
        return f'<feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>'.encode()

    apply_source(simulation, trillian, "feed: " + site.put("/feed", build_atom("First")))
    site.put("/feed", build_atom("First, edited", "日本語 & more"))  # the unescaped & is malformed XML
    simulation.poll(300)
    assert [(item["title"], item["date"]) for item in list_received_items(simulation)] == [
        ("日本語 & more", "2026-01-02T02:04:05Z")
    ]
    site.put("/feed", b"<html><p>Please log in</p></html>")
    assert "not an RSS or Atom feed" in get_poll_error(trillian)


def test_page_fires_on_text_change_but_not_markup_change(simulation, trillian, site):
    def publish_page(price, nonce):
        html = f'<meta charset="latin-1"><script>n={nonce}</script><h1 id="{nonce}">Käse</h1><p>Price:\n<b>{price}</b>'
        return site.put("/", html.encode("latin-1"), Content_Type="text/html")

    apply_source(simulation, trillian, "page: " + publish_page(5, 0))
    for nonce, price in enumerate((5, 6, 6, 5), 1):
        publish_page(price, nonce)
        simulation.poll(300)
    assert [(item["removed"], item["added"], item["text"]) for item in list_received_items(simulation)] == [
        ("Price: 5", "Price: 6", "Käse\nPrice: 6"),
        ("Price: 6", "Price: 5", "Käse\nPrice: 5"),
    ]


def apply_imap_source(simulation, trillian, mailbox, address=None, password=PASSWORD, extra_yaml=""):
    simulation.settings.private_hosts = ["127.0.0.1"]
    simulation.client.secrets.set("default", "MAIL", password)
    apply_source(
        simulation,
        trillian,
        f"imap: {address or mailbox.address}",
        f"user: {mailbox.user}",
        "password: ${secret:MAIL}" + extra_yaml,
    )


def build_message(subject, message_id=None, body="Hello"):
    head = f"Message-ID: <{message_id}@example.org>\r\n" if message_id else ""
    return f"{head}From: shop@example.org\r\nSubject: {subject}\r\n\r\n{body}\r\n".encode()


def test_imap_decodes_headers_bodies_and_attachments(simulation, trillian, mailbox):
    apply_imap_source(simulation, trillian, mailbox)
    data = bytes(range(256))
    names = [
        b"filename*=UTF-8''Rechnung%20M%C3%A4rz.bin",
        b'filename="=?ISO-8859-1?Q?Gr=FC=DFe.bin?="',
        b"filename*0*=UTF-8''%E8%AB%8B; filename*1*=%E6%B1%82.bin",
        'filename="Übersicht.bin"'.encode(),
        b'filename="../../_vance/agent.md"',
        b"filename=same.bin",
        b"filename=same.bin",
    ]
    part = b"--b\r\nContent-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n"
    parts = [
        part + b"Content-Disposition: attachment; %s\r\n\r\n%s\r\n" % (name, base64.b64encode(data)) for name in names
    ]
    mailbox.deliver(
        b"From: =?utf-8?B?QsO8cm8=?= <office@example.org>\r\nSubject: =?ISO-8859-1?Q?Gr=FC=DFe?=\r\n aus Bonn\r\n"
        b"Date: Tue, 5 Jan 2027 10:00:00 +0100\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
        b"--b\r\nContent-Type: text/plain; charset=iso-8859-1\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n"
        b"Sch=F6n\r\n" + b"".join(parts) + b"--b--\r\n",
        "Subject: Привет\r\nDate: soon\r\nContent-Type: text/html; charset=koi8-r\r\n\r\n".encode()
        + "<style>p{}</style><p>Счёт</p>".encode("koi8-r"),
        b"Subject: K\xe4se\r\n\r\nOhne Zeichensatz: sch\xf6n",
        b"Subject: =?x-unknown?Q?odd?=\r\nContent-Type: text/plain; charset=x-unknown\r\n\r\n" + "Größe".encode(),
    )
    simulation.poll(300)
    first, *_ = items = list_received_items(simulation)
    assert [(item["subject"], item["text"], item["date"]) for item in items] == [
        ("Grüße aus Bonn", "Schön", "2027-01-05T10:00:00+01:00"),
        ("Привет", "Счёт", None),
        ("Käse", "Ohne Zeichensatz: schön", None),
        ("odd", "Größe", None),
    ]
    assert (first["from"], first["name"]) == ("office@example.org", "Büro")
    names, paths = ([attachment[field] for attachment in first["attachments"]] for field in ("name", "path"))
    assert names[:4] == ["Rechnung März.bin", "Grüße.bin", "請求.bin", "Übersicht.bin"]
    assert sorted(paths) == simulation.client.documents.list("default", "mail/w/")
    assert len(paths) == 7
    assert {simulation.client.documents.read_bytes("default", path) for path in paths} == {data}
    assert mailbox.get_status("UNSEEN") == 4


@pytest.mark.parametrize("name", ["Doe, John", "Shop [News]", "Müller, Jo"])
def test_email_unquoted_sender_and_malformed_html_are_parsed(name):
    data = f"From: {name} <j@example.org>\r\nContent-Type: text/html\r\n\r\n<![if !mso]>a <![ x ]>b"
    item = mail.build_entry(data.encode(), "id", "w").data
    assert (item["from"], item["name"], item["text"]) == ("j@example.org", name, "a b")


def test_imap_batches_form_one_digest(simulation, trillian, mailbox, monkeypatch):
    monkeypatch.setattr(imap, "MAX_MESSAGES_PER_POLL", 2)
    apply_imap_source(simulation, trillian, mailbox, extra_yaml="\ndigest: true\nfilter: item.subject != 'e'")
    mailbox.deliver(*(build_message(name, name) for name in "abcde"))
    for seconds in (300, 0, 0):
        simulation.poll(seconds)
    assert len(trillian.tasks()) == 1
    assert [item["subject"] for item in list_received_items(simulation)] == [*"abcd"]


def test_imap_deduplicates_across_uidvalidity_change(simulation, trillian, mailbox, monkeypatch):
    monkeypatch.setattr(imap, "MAX_MESSAGES_PER_POLL", 2)
    monkeypatch.setattr(imap, "SAMPLE_MESSAGE_COUNT", 1)
    mailbox.deliver(
        build_message("deleted", "d"),
        build_message("old", "o"),
        build_message("old without id"),
        build_message("old too", "t"),
    )
    apply_imap_source(simulation, trillian, mailbox)
    mailbox.deliver(
        build_message("a", "a"),
        build_message("a", "a"),
        build_message("b", "a"),
        build_message("c", body="1"),
        build_message("c", body="2"),
    )
    for seconds in (300, 0, 0, 300):
        simulation.poll(seconds)
    assert [item["subject"] for item in list_received_items(simulation)] == ["a", "b", "c", "c"]
    with mailbox.open_session() as client:
        client.select()
        client.store("1", "+FLAGS", r"\Deleted")
        client.expunge()
    mailbox.deliver(build_message("meanwhile", "m"))
    validity = mailbox.get_status("UIDVALIDITY")
    mailbox.reset_uids()
    assert mailbox.get_status("UIDVALIDITY") != validity
    simulation.poll(300)
    mailbox.deliver(build_message("after"))
    simulation.poll(300)
    assert [item["subject"] for item in list_received_items(simulation)] == ["a", "b", "c", "c", "meanwhile", "after"]


def test_imap_reports_bad_certificate_mailbox_and_password(simulation, trillian, mailbox, monkeypatch):
    mailbox.deliver(folder="Entw&APw-rfe")
    address = f"imaps://localhost:{mailbox.server.tls_port}/Entwürfe"
    apply_imap_source(simulation, trillian, mailbox, address)
    assert "certificate of localhost is refused" in get_poll_error(trillian)
    monkeypatch.setenv("SSL_CERT_FILE", str(mailbox.server.directory / "certificate.pem"))
    assert get_poll_error(trillian) is None
    apply_imap_source(simulation, trillian, mailbox, address + "n")
    assert "has no mailbox Entwürfen" in get_poll_error(trillian)
    apply_imap_source(simulation, trillian, mailbox, password="mistaken")
    with pytest.raises(TrillianError, match="refuses the login"):
        trillian.triggers.run("w")


def test_command_source_runs_in_sandbox(simulation, trillian, site, sandbox, tmp_path):
    def poll_command(line):
        text = json.dumps({"name": "w", "every": "5m", "task": "x", "sources": [{"command": line}]})
        [poll_result] = trillian.triggers.test(text)[1]
        return poll_result.problem or [json.loads(item.text) for item in poll_result.new_items]

    assert poll_command("echo noise >&2; printf 'a\\r\\n\\n[b] c\\n{\"id\": 1}'") == ["a", "[b] c", {"id": 1}]
    assert poll_command("printf '[\\n1,\\n2]'") == [1, 2]
    assert poll_command("true") == []
    assert len(poll_command("seq 5000")) == 5000
    assert "exit code 2" in poll_command(f"ls {tmp_path}")
    assert "exit code 1" in poll_command(f"echo >/dev/tcp/127.0.0.1/{site.server_port}")
    apply_source(simulation, trillian, "command: head -c 12 /dev/urandom | base64; echo always")
    simulation.poll(300)
    assert len(list_received_items(simulation)) == 1


def test_email_text_omits_iframe_fallback():
    data = b'Content-Type: text/html\r\n\r\na<iframe src=x><a href="/t?n=1">ad</a></iframe>b'
    assert mail.build_entry(data, "id", "w").data["text"] == "ab"
