"""The typed attributes: `trait.NAME`, which is low, medium or high, and `principles`, with one per line."""

from collections.abc import Mapping

from trillian_actors.nature import truncate_to_line

PREFIX = "trait."
LEVELS = ("low", "medium", "high")
TRAITS = {  # the guidance for low and for high; medium adds none
    "caution": ("Decide small matters yourself, and say what you assumed.", "Ask before anything hard to undo."),
    "initiative": ("Do what was asked and no more.", "Point out what you notice beyond the task."),
    "thoroughness": ("Prefer a quick, adequate result.", "Verify each result before you report it."),
    "brevity": ("Explain your reasoning.", "Use as few words as will do."),
    "formality": ("Write casually.", "Write formally."),
}
MAX_PRINCIPLES = 10
PRINCIPLE_CHARACTERS = 200


def get_traits(attributes: Mapping[str, str]) -> dict[str, str]:
    lowered = {name.lower(): value.lower() for name, value in attributes.items()}
    return {name.removeprefix(PREFIX): level for name, level in lowered.items() if name.startswith(PREFIX)}


def find_validation_error(attributes: Mapping[str, str]) -> str:
    for name, level in get_traits(attributes).items():
        if name not in TRAITS:
            return f"{PREFIX}{name} is not a trait. Use one of: {', '.join(TRAITS)}."
        if level not in LEVELS:
            return f"{PREFIX}{name} cannot be {truncate_to_line(level, 40)!r}. Use low, medium or high."
    lines = [
        line for name, text in attributes.items() if name.lower() == "principles" for line in text.splitlines() if line
    ]
    if len(lines) > MAX_PRINCIPLES or any(len(line) > PRINCIPLE_CHARACTERS for line in lines):
        return f"principles holds up to {MAX_PRINCIPLES} lines of {PRINCIPLE_CHARACTERS} characters. Shorten it."
    return ""


def format_guidance(attributes: Mapping[str, str]) -> str:
    lines = [TRAITS[name][level == "high"] for name, level in get_traits(attributes).items() if level != "medium"]
    if any(name.lower() == "principles" for name in attributes):
        lines.append("Keep to the principles in every task.")
    return " ".join(lines)
