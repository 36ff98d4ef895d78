"""Recognises the providers' wordings of an exceeded token limit, and reads the numbers in them."""

import re
from dataclasses import dataclass

MIN_OUTPUT_TOKENS = 512  # with fewer tokens left in the window, the input has to shrink instead
_MARGIN_TOKENS = 64


def _compile_patterns(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _compile_patterns(
    r"context[ _-](?:length|size|window|limit)|maximum context|max(?:imum)?[ _](?:model|seq\w*|prompt)[ _]len",
    r"(?:prompt|input|request|messages?) (?:is |was |are )?too (?:long|large)|request_too_large",
    r"too many (?:input |total text )?(?:tokens|bytes)(?!,? (?:please wait|per))",  # not Bedrock's throttling
    r"input token count|input tokens exceed|input length|exceeded model token limit|reduce the length of",
    r"tokens \+ `?max_new_tokens|context the overflows",
)
_WINDOW = _compile_patterns(
    r"context (?:length|size|window)(?: is| of)?(?: only)? \(?(\d+)",  # OpenAI, OpenRouter, vLLM, llama.cpp
    r"> (\d+) maximum|\d+ \+ \d+ > (\d+)",  # Anthropic
    r"tokens allowed \(?(\d+)",  # Gemini
    r"with (\d+) maximum context",  # Mistral
    r"(?:max input tokens:|prompt length is|model length of|configured limit of|token limit:|limit is) (\d+)",
    r"(?:n_ctx|max_model_len)\W{1,4}(\d+)|must be <= (\d+)",
    r"\bLimit (\d+), Requested",  # tokens per minute, at OpenAI and Groq
)
_INPUT_TOKENS = _compile_patterns(
    r"(\d+) \W?inputs?\b|(\d+) in the messages|(\d+) \+ \d+ >|(\d+) tokens >",
    r"(?:resulted in|prompt contains|request contains|input token count:?|request) \(?(\d+)",
)
_TOTAL_TOKENS = _compile_patterns(r"requested:?(?: about| a total of)? (\d+)(?!\d| output)")
_OUTPUT_LIMIT = _compile_patterns(
    r"at most (\d+) completion tokens",  # OpenAI
    r"> (\d+), which is the maximum allowed number of output",  # Anthropic
    r"maximum tokens you requested exceeds the model limit of (\d+)",  # Bedrock
    r"max_(?:completion_)?tokens\W* must be less than or equal to \W?(\d+)|range of max_tokens is \[1, (\d+)",
)
_MENTIONS_OUTPUT = _compile_patterns(r"max_\w*tokens|completion|output")


@dataclass(frozen=True)
class Overflow:
    context_tokens: int | None  # the window, if the error states it
    max_tokens: int | None  # a lower value with which the same input fits; None if the input has to shrink


def is_overflow(detail: str) -> bool:
    return bool(_OVERFLOW.search(detail))


def find_output_limit(detail: str) -> int | None:
    """Return the model's highest `max_tokens`, if `detail` states it."""
    return _find_number(_OUTPUT_LIMIT, detail)


def parse_overflow(detail: str, max_tokens: int | None, estimated_input_tokens: int) -> Overflow:
    """Interpret the overflow error `detail` of a request that had `max_tokens`."""
    detail = re.sub(r"(?<=\d),(?=\d{3}\b)", "", detail)
    window = _find_number(_WINDOW, detail)
    total_tokens = _find_number(_TOTAL_TOKENS, detail)
    if not max_tokens or not (total_tokens or _MENTIONS_OUTPUT.search(detail)):
        return Overflow(window, None)
    if not window:
        lowered = max_tokens // 4
    elif "contains at least" in detail:  # vLLM stops counting at the limit
        lowered = min(get_remaining_tokens(window, estimated_input_tokens), max_tokens // 2)
    else:
        input_tokens = _find_number(_INPUT_TOKENS, detail)
        if total_tokens and total_tokens > max_tokens:
            input_tokens = total_tokens - max_tokens
        lowered = get_remaining_tokens(window, input_tokens or estimated_input_tokens)
    return Overflow(window, lowered if MIN_OUTPUT_TOKENS <= lowered < max_tokens else None)


def get_remaining_tokens(window: int, input_tokens: int) -> int:
    return window - input_tokens - _MARGIN_TOKENS


def _find_number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(filter(None, match.groups()))) if match else None
