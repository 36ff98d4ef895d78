"""LiteLLM prepares a log of each call, for callbacks that we do not have. That is half of its CPU time."""

from datetime import datetime
from typing import Any

from litellm.litellm_core_utils.litellm_logging import Logging

from trillian_actors.records.base import generate_id


class NullLogging(Logging):
    """For `litellm_logging_obj`. Logs nothing, and computes the cost only if `has_list_price`."""

    def __init__(self, model: str, has_list_price: bool, is_streamed: bool) -> None:
        super().__init__(model, [], is_streamed, "acompletion", datetime.now(), generate_id(), "")
        self._has_list_price = has_list_price

    def claim_async_success_log(self) -> bool:
        return False

    def claim_stream_success(self) -> bool:
        return False

    def pre_call(self, *arguments: Any, **options: Any) -> None: ...

    def post_call(self, *arguments: Any, **options: Any) -> None: ...

    def handle_sync_success_callbacks_for_async_calls(self, *arguments: Any, **options: Any) -> None: ...

    def response_cost_calculator(self, *arguments: Any, **options: Any) -> float | None:
        return super().response_cost_calculator(*arguments, **options) if self._has_list_price else None
