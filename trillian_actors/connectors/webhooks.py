"""The webhook server. Each delivery is stored, with its task, before it is acknowledged."""

import asyncio
import hmac
import json
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qs

from aiohttp import web

from trillian_actors.exceptions import InvalidArgumentError, TrillianError
from trillian_actors.features.messaging import messages
from trillian_actors.features.projects.node_context import NodeContext
from trillian_actors.features.triggers import polling, task_creation
from trillian_actors.features.triggers.task_creation import NewItem
from trillian_actors.records.base import generate_id
from trillian_actors.records.triggers import WEBHOOK_PATH, TriggerRecord, TriggerSource, compute_digest
from trillian_actors.store import Db, is_outage
from trillian_actors.utils.decoding import decode_text
from trillian_actors.utils.validation import MAX_TEXT_BYTES

MAX_DELIVERIES_PER_MINUTE = 600  # per trigger; only authenticated deliveries count
READ_TIMEOUT_SECONDS = 10
MAX_VERIFIED_BYTES = 32 * 2**20  # of an oversized delivery; GitHub sends at most 25 MB
SIGNATURE_HEADER = "X-Hub-Signature-256"
DELIVERY_HEADERS = ("X-GitHub-Delivery", "Idempotency-Key", "X-Delivery-Id", "Webhook-Id")
NOT_FOUND_MESSAGE = "There is no such webhook. `trillian trigger list` gives the paths."


async def run(node_context: NodeContext) -> None:
    if not node_context.settings.webhooks:
        return
    name, _, port = node_context.settings.webhooks.rpartition(":")
    runner = web.AppRunner(create_application(node_context), access_log=None, keepalive_timeout=75)
    await runner.setup()
    try:
        await web.TCPSite(runner, name.strip("[]"), int(port)).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()


def create_application(node_context: NodeContext) -> web.Application:
    app = web.Application()
    app.router.add_post(WEBHOOK_PATH + "{id:[0-9a-f]+}{slash:/?}", _WebhookHandler(node_context).handle)
    return app


class _WebhookHandler:
    def __init__(self, node_context: NodeContext) -> None:
        self._node_context = node_context
        self._delivery_times: dict[str, deque[float]] = {}
        self._trigger_locks: dict[str, asyncio.Lock] = {}  # concurrent transactions on one trigger would conflict

    async def handle(self, request: web.Request) -> web.Response:
        try:
            return await self._receive_delivery(request)
        except TimeoutError:
            return _build_response(408, "The body came too slowly. Send it again.")
        except Exception as error:
            if is_outage(error):
                return _build_response(503, "It could not be stored. Send it again.", retry_after_seconds=30)
            raise

    async def _receive_delivery(self, request: web.Request) -> web.Response:
        body = b""
        if (request.content_length or 0) <= MAX_TEXT_BYTES:
            body = await asyncio.wait_for(_read_body(request, MAX_TEXT_BYTES + 1), READ_TIMEOUT_SECONDS)
        if max(request.content_length or 0, len(body)) > MAX_TEXT_BYTES:
            with suppress(TimeoutError, TrillianError):
                await self._report_oversized(request, body)
            return _build_response(413, "A delivery has at most 1 MB.")
        result = await asyncio.to_thread(self._validate_delivery, request.match_info["id"], request.headers, body)
        if isinstance(result, web.Response):
            return result
        trigger, new_item = result
        delivery_times = self._delivery_times.setdefault(trigger.id, deque(maxlen=MAX_DELIVERIES_PER_MINUTE))
        if (
            len(delivery_times) == MAX_DELIVERIES_PER_MINUTE
            and (wait_seconds := delivery_times[0] + 60 - time.monotonic()) > 0
        ):
            await asyncio.to_thread(
                self._notify_owner, trigger, f"They come faster than {MAX_DELIVERIES_PER_MINUTE} a minute."
            )
            return _build_response(
                429,
                f"At most {MAX_DELIVERIES_PER_MINUTE} deliveries a minute are taken.",
                retry_after_seconds=wait_seconds,
            )
        delivery_times.append(time.monotonic())
        async with self._trigger_locks.setdefault(trigger.id, asyncio.Lock()):
            return await asyncio.to_thread(
                self._node_context.store.transaction, partial(_store_delivery, trigger_id=trigger.id, new_item=new_item)
            )

    async def _report_oversized(self, request: web.Request, body_start: bytes) -> None:
        """Notify the trigger's owner if the sender is authentic. The rest of the body is hashed, but not kept."""
        trigger = await asyncio.to_thread(self._node_context.store.db.triggers.get, request.match_info["id"])
        if not trigger or not (source := trigger.spec.webhook):
            return
        secret = await asyncio.to_thread(
            polling.create_secret_resolver(self._node_context, trigger).expand, source.secret
        )
        signature = hmac.new(secret.encode(), body_start, "sha256")
        if source.webhook == "github" and SIGNATURE_HEADER in request.headers:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                while request.content.total_bytes <= MAX_VERIFIED_BYTES and (chunk := await request.content.readany()):
                    signature.update(chunk)
        if _is_authentic(source, secret, request.headers, signature):
            await asyncio.to_thread(self._notify_owner, trigger, "A delivery is larger than the limit of 1 MB.")

    def _validate_delivery(
        self, trigger_id: str, headers: Mapping[str, str], body: bytes
    ) -> tuple[TriggerRecord, NewItem] | web.Response:
        trigger = self._node_context.store.db.triggers.get(trigger_id)
        if not trigger or not (source := trigger.spec.webhook):
            return _build_response(404, NOT_FOUND_MESSAGE)
        secret_resolver = polling.create_secret_resolver(self._node_context, trigger)
        try:
            secret = secret_resolver.expand(source.secret)
            if not _is_authentic(source, secret, headers, hmac.new(secret.encode(), body, "sha256")):
                return _build_response(401, "The signature or token is wrong.")
            if (event := headers.get("X-GitHub-Event", "")) == "ping":
                return _build_response(200, "Pong.")
            item = _parse_payload(headers, body)
            delivery_id = next(filter(None, map(headers.get, DELIVERY_HEADERS)), None) or generate_id()
            if (key := polling.compute_item_key(source, delivery_id, item=item, event=event)) is None:
                return _build_response(200, "Left out by the filter.")
            new_item = polling.build_new_item(source, key, item, secret_resolver)
        except RecursionError:
            self._notify_owner(trigger, "A delivery is nested too deep.")
            return _build_response(422, "It is nested too deep. Send flatter JSON.")
        except TrillianError as error:
            self._notify_owner(trigger, str(error))
            return _build_response(
                422 if isinstance(error, InvalidArgumentError) else 503,
                "The trigger cannot take it; its owner is told.",
            )
        return trigger, new_item._replace(id=f"{trigger_id}/{compute_digest(key).hex()}")

    def _notify_owner(self, trigger: TriggerRecord, cause: str) -> None:
        self._node_context.store.transaction(lambda db: _notify_owner(db, trigger, cause))


async def _read_body(request: web.Request, max_bytes: int) -> bytes:
    try:
        return await request.content.readexactly(max_bytes)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _store_delivery(db: Db, trigger_id: str, new_item: NewItem) -> web.Response:
    trigger = db.triggers.get(trigger_id)
    if not trigger:
        return _build_response(404, NOT_FOUND_MESSAGE)
    if db.items.get(new_item.id or ""):
        return _build_response(200, "Taken before.")
    if trigger.pending_item_count >= task_creation.MAX_PENDING_ITEMS:
        _notify_owner(
            db,
            trigger,
            f"{task_creation.MAX_PENDING_ITEMS:,} items wait already; "
            f"`trillian trigger items {trigger.name}` lists them.",
        )
        return _build_response(503, "Too many deliveries wait. Send it again later.", retry_after_seconds=600)
    if not trigger.spec.digest:
        trigger.release_at = trigger.release_at or db.now()
    task_creation.record_new_items(db, trigger, [new_item], fires=trigger.is_active and not trigger.spec.digest)
    return _build_response(202, "Taken.")


def _is_authentic(source: TriggerSource, secret: str, headers: Mapping[str, str], signature: hmac.HMAC) -> bool:
    if source.webhook == "github":
        actual = headers.get(SIGNATURE_HEADER, "")
        expected = f"sha256={signature.hexdigest()}"
    else:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        actual = token.strip() if scheme.lower() == "bearer" else ""
        expected = secret
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode())


def _parse_payload(headers: Mapping[str, str], body: bytes) -> object:
    """Parse `body` as JSON regardless of its content type, or return it as text. GitHub's default is JSON in a form."""
    text = decode_text(body)
    if text.startswith("payload=") and "x-www-form-urlencoded" in headers.get("Content-Type", ""):
        text = parse_qs(text, keep_blank_values=True)["payload"][0]
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _notify_owner(db: Db, trigger: TriggerRecord, cause: str) -> None:
    """Notify the trigger's owner, at most once a day per `cause`. GitHub does not retry a rejected delivery."""
    text = f"Trigger {trigger.name} refuses deliveries, which their sender must repeat. {cause}"
    messages.post_once(db, trigger.trillian, f"{trigger.id} {cause} {db.now() // task_creation.DAY_SECONDS}", text)


def _build_response(status: int, text: str, retry_after_seconds: float = 0) -> web.Response:
    return web.Response(
        status=status,
        text=f"{text}\n",
        headers={"Retry-After": str(int(retry_after_seconds) + 1)} if retry_after_seconds else {},
    )
