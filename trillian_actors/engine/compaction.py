"""Replaces the older part of a transcript with a summary."""

import logging

from trillian_actors.engine.context_window import ContextWindow
from trillian_actors.engine.exchange import Exchange
from trillian_actors.engine.prompt import describe_ledger
from trillian_actors.engine.reply_parser import TRUNCATION_NOTE
from trillian_actors.engine.run import Run
from trillian_actors.engine.turn_config import COMPACTION_PROMPT
from trillian_actors.features.processes import history
from trillian_actors.records.budgets import BudgetExceededError
from trillian_actors.records.events import escape_reserved_tags
from trillian_actors.records.llm import ModelError
from trillian_actors.records.steps import Step
from trillian_actors.tools.pagination import truncate_to_json_size
from trillian_actors.utils.validation import truncate_to_max_bytes

# Shares of the window.
THRESHOLD_SHARE = 0.75
RETAINED_SHARE = 0.15
SUMMARY_SHARE = 0.1
SUMMARY_INPUT_SHARE = 0.65

# Control and the loop never end, and most of their calls come too late for a provider's cache.
MAX_COORDINATOR_TOKENS = 64_000
MAX_RETAINED_EXCHANGES = 5
RETRY_DELAY_SECONDS = 60

log = logging.getLogger(__name__)


def compact_if_needed(run: Run, window: ContextWindow, incoming_bytes: int) -> bool:
    """Compact the transcript if it fills most of the window, together with `incoming_bytes` of new messages.

    Returns:
        Whether a step was committed.
    """
    transcript = run.transcript
    window_bytes = window.size
    if not run.engine.is_worker:
        window_bytes = min(window_bytes, window.prompt.size + MAX_COORDINATOR_TOKENS * window.bytes_per_token)
    history_bytes = incoming_bytes + window.measure_exchanges(transcript.exchanges)
    if window.prompt.size + history_bytes < window_bytes * THRESHOLD_SHARE:
        return False

    free_bytes = window.history_capacity - incoming_bytes
    retained_bytes = min(window_bytes * RETAINED_SHARE, free_bytes / 2)
    retained = window.select_newest(transcript.exchanges[-MAX_RETAINED_EXCHANGES:], retained_bytes)
    older = transcript.exchanges[: len(transcript.exchanges) - len(retained)]
    is_overflowing = history_bytes > window.history_capacity
    summary_bytes = int(window_bytes * SUMMARY_SHARE)
    if not older or not (is_overflowing or window.measure_exchanges(older) > summary_bytes):
        return False

    step = run.create_step()
    try:
        summary = _summarize(run, window, step, older)
    except BudgetExceededError:  # its reservation is one token per byte, so the next ordinary request may still fit
        if is_overflowing:
            raise
        return False
    if summary:
        step.summary = truncate_to_max_bytes(truncate_to_json_size(summary, summary_bytes) + describe_ledger(run))
        step.cut = retained[0].step.number
    elif not step.spend:
        return False
    run.commit(step)
    return True


def _summarize(run: Run, window: ContextWindow, step: Step, exchanges: list[Exchange]) -> str:
    """Return a summary of `exchanges`, or "" if the model gives none. The call's cost is recorded in `step`."""
    transcript = run.transcript
    now = run.store.db.now()
    if now < transcript.compaction_retry_time:
        return ""
    entries = (
        entry for exchange in reversed(exchanges) for entry in reversed(_list_entries(exchange, window.page_bytes // 3))
    )
    max_bytes = int(window.size * SUMMARY_INPUT_SHARE)
    newest_text = truncate_to_json_size(history.format_recent_entries(entries, max_bytes)[::-1], max_bytes)[::-1]
    text = f"Transcript:\n{newest_text}"
    if transcript.summary:
        text = f"Earlier summary:\n{transcript.summary}\n\n{text}"
    message = {"role": "user", "content": escape_reserved_tags(text)}
    summary = ""
    try:
        completion = run.call_model(window.create_request(run.config.texts[COMPACTION_PROMPT], [message], []))
    except ModelError as failure:
        log.warning("Compaction failed: %s", failure.cause)
    else:
        step.spend = completion.spend
        summary = str(completion.message.get("content") or "").strip()
        if summary and completion.is_truncated:
            summary += f"\n{TRUNCATION_NOTE}"
    if not summary:
        transcript.compaction_retry_time = now + RETRY_DELAY_SECONDS
    return summary


def _list_entries(exchange: Exchange, max_characters: int) -> list[history.HistoryEntry]:
    entries = history.list_entries(exchange.step.model_copy(update={"result": None}))
    entries += [
        history.HistoryEntry(0, "tool", "error" if result.failed else "result", result.text)
        for _, result in exchange.results.values()
    ]
    return [entry._replace(text=entry.text[:max_characters]) for entry in entries]
