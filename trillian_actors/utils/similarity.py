"""Finds the nearest match for a path or a text that does not exist, by shared trigrams."""

import heapq
from collections import Counter
from collections.abc import Iterable

MAX_CANDIDATE_PATHS = 20_000
_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.4
_MAX_LINE_CHARACTERS = 1000
_MAX_EXCERPT_CHARACTERS = 4000


def suggest_paths(path: str, candidates: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that names the `candidates` most like `path`; "" if none is similar."""
    path_trigrams = _get_trigrams(f"/{path}/")
    name_trigrams = _get_name_trigrams(path)

    def get_similarity(candidate: str) -> float:
        name_similarity = _get_dice_coefficient(name_trigrams, _get_name_trigrams(candidate))
        return 0.7 * name_similarity + 0.3 * _get_dice_coefficient(path_trigrams, _get_trigrams(f"/{candidate}/"))

    nearest = heapq.nlargest(_MAX_SUGGESTIONS, ((get_similarity(candidate), candidate) for candidate in candidates))
    paths = [candidate for score, candidate in nearest if score >= max(_MIN_SIMILARITY, 0.8 * nearest[0][0])]
    return f" Nearest: {', '.join(paths)}" if paths else ""


def find_nearest_text(content: str, text: str) -> tuple[int, str] | None:
    """Return the number of the first of the lines of `content` that are most like `text`, and those lines."""
    expected = {trigram for line in text.split("\n") for trigram in _get_trigrams(line)}
    if not expected:
        return None
    segments = [
        (number, line[start : start + _MAX_LINE_CHARACTERS])
        for number, line in enumerate(content.split("\n"), 1)
        for start in range(0, len(line) or 1, _MAX_LINE_CHARACTERS)
    ]
    window_size = text.strip("\n").count("\n") + 1 + len(text) // _MAX_LINE_CHARACTERS
    shared = [expected & _get_trigrams(segment) for _, segment in segments]
    window = Counter[str]()
    window_length = 0
    best = (0, 0, 0)  # the shared trigrams, the negated length that breaks a tie, and the end index
    for index, (_, segment) in enumerate(segments):
        window.update(shared[index])
        window_length += len(segment)
        if index >= window_size:
            window_length -= len(segments[index - window_size][1])
            for trigram in shared[index - window_size]:
                window[trigram] -= 1
                if not window[trigram]:
                    del window[trigram]
        if (len(window), -window_length) > best[:2]:
            best = (len(window), -window_length, index + 1)
    shared_count, _, end = best
    if shared_count < _MIN_SIMILARITY * len(expected):
        return None
    lines: dict[int, str] = {}
    for number, segment in segments[max(end - window_size, 0) : end]:
        lines[number] = lines.get(number, "") + segment
    excerpt = "\n".join(lines.values())
    if len(excerpt) > _MAX_EXCERPT_CHARACTERS:
        excerpt = f"{excerpt[:_MAX_EXCERPT_CHARACTERS]}[…]"
    return min(lines), excerpt


def _get_name_trigrams(path: str) -> set[str]:
    return _get_trigrams(f"//{path.rstrip('/').rpartition('/')[2]}/")


def _get_trigrams(text: str) -> set[str]:
    """Return the trigrams of `text`, ignoring case and the amount of whitespace."""
    text = f" {' '.join(text.casefold().split())} "
    return {text[index : index + 3] for index in range(len(text) - 2)}


def _get_dice_coefficient(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second))
