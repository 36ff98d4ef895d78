"""Claude's prefix check, which applies on Anthropic, Bedrock and OpenRouter.

https://platform.claude.com/docs/build-with-claude/preserved-thinking/prefix-checks
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from helpers.provider_servers.base import Json, generate_id, require

BINDING_BETA = "thinking-binding-controls-2026-08-01"
INVALID_SIGNATURE = "Invalid `signature` in `thinking` block."
PREFIX_MISMATCH = f"{INVALID_SIGNATURE} The block is bound to a different conversation."


class ThinkingSigner:
    """Binds each thinking block to the prompt blocks before it.

    `get_signature` returns the signature of a prompt block, or None if it is not a thinking block.
    """

    def __init__(self, get_signature: Callable[[Any], str | None]) -> None:
        self._get_signature = get_signature
        self._bindings: dict[str, tuple[str, str | None]] = {}  # by signature: prefix digest, preceding signature

    def create_signature(self, prompt_blocks: list[Any]) -> str:
        signature = generate_id("Eq", 32)
        self._bindings[signature] = self._compute_bindings(prompt_blocks)[-1][1:]
        return signature

    def verify_signatures(self, prompt_blocks: list[Any], thinking: Json, betas: list[str]) -> list[str]:
        """Return a warning for each block that `drop_block` removes. Leading thinking blocks may be omitted."""
        has_beta = BINDING_BETA in betas
        require(has_beta or "block_binding" not in thinking, "thinking.block_binding: Extra inputs are not permitted")
        drops_blocks = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
        warnings = []
        for signature, digest, preceding_signature in self._compute_bindings(prompt_blocks)[:-1]:
            require(signature in self._bindings, INVALID_SIGNATURE)
            expected_digest, expected_signature = self._bindings[signature]
            if digest != expected_digest or preceding_signature not in (None, expected_signature):
                require(drops_blocks, PREFIX_MISMATCH)
                warnings.append(f"drop_block removed the thinking block {signature}, because its prefix changed.")
        return warnings

    def _compute_bindings(self, prompt_blocks: list[Any]) -> list[tuple[str, str, str | None]]:
        """Return signature, prefix digest and preceding signature for each thinking block, and for the next one."""
        digest = hashlib.sha256()
        preceding_signature = None
        bindings = []
        for block in prompt_blocks:
            signature = self._get_signature(block)
            if signature is None:
                digest.update(json.dumps(block, sort_keys=True).encode())
            else:
                bindings.append((signature, digest.hexdigest(), preceding_signature))
                preceding_signature = signature
        return [*bindings, ("", digest.hexdigest(), preceding_signature)]
