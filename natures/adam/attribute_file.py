"""Stores the attributes in a YAML document that a human can edit, preserving its comments and formatting."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import yaml

from trillian_actors.nature import ConfigurationError, Context, Denied, parse_yaml, truncate_to_line

from .personality import PREFIX

SUFFIX = "yaml"
TRAIT_GROUP_KEYS = ("trait", "traits")
HEADER = "# This Trillian's attributes, as `name: value`. An edit holds from its next turn.\n"


def parse(text: str, source: str) -> dict[str, str]:
    """Parse the attributes in `text`.

    Values remain strings: `no` is not a boolean, and `1.10` is not a number. A list becomes one line per item.
    """
    parse_yaml(text, source)  # only for its validation
    attributes: dict[str, str] = {}
    for key, value in (yaml.load(text, yaml.BaseLoader) or {}).items():
        if key.lower() in TRAIT_GROUP_KEYS and isinstance(value, dict):
            pairs = [(PREFIX + name, level) for name, level in value.items()]
        else:
            pairs = [(key, value)]
        for name, raw_value in pairs:
            lines = raw_value if isinstance(raw_value, list) else [raw_value]
            if not all(isinstance(line, str) for line in lines):
                raise ConfigurationError(
                    f"{source}: {truncate_to_line(name, 64)} must be a text or a list of texts. Correct it."
                )
            if name.lower() in map(str.lower, attributes):
                raise ConfigurationError(f"{source}: {truncate_to_line(name, 64)} is given twice. Remove one.")
            if joined := "\n".join(lines).strip():
                attributes[name] = joined
    return attributes


def update_text(text: str, attributes: Mapping[str, str]) -> str:
    """Return `text` with only the changed entries rewritten.

    If its layout does not allow that, all entries are rewritten and only the comment lines are preserved.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    previous = parse(text, "")
    root = yaml.compose(text, yaml.BaseLoader)
    spliced = text
    entries = list(_iter_entries(root))
    for name, key, value in reversed(entries):
        if previous.get(name) != attributes.get(name):
            start = key.start_mark.index
            end = len(text[: value.end_mark.index].rstrip())
            entry = _dump_yaml({key.value: attributes[name]}).rstrip("\n") if name in attributes else ""
            spliced = spliced[:start] + entry + spliced[end:]
    existing_names = {name for name, _, _ in entries}
    added = {name: attributes[name] for name in attributes if name not in existing_names}
    spliced = spliced.rstrip("\n") + "\n" + _dump_yaml(added)
    with suppress(ConfigurationError):
        if parse(spliced, "") == attributes:
            return spliced
    return "".join(f"{line}\n" for line in text.splitlines() if line.startswith("#")) + _dump_yaml(attributes)


def store_attributes(trillian: Context, before: Mapping[str, str]) -> None:
    text = trillian.files.read(SUFFIX)
    reason = "holds an edit that I cannot use, or lacks an earlier change"
    with suppress(ConfigurationError):
        stored_attributes = before if text is None else parse(text, "")
        if text is not None and stored_attributes == trillian.attributes:
            return
        if stored_attributes == before:
            with suppress(Denied):
                return trillian.files.write(SUFFIX, update_text(text or HEADER, trillian.attributes))
            reason = "is locked"
    trillian.tell(
        f"{_get_path(trillian)} {reason}, so I have left it alone. Your next valid edit of it replaces my attributes.",
        once=f"unsaved {text}",
    )


def read_edited_attributes(trillian: Context) -> Mapping[str, str]:
    if (text := trillian.files.read(SUFFIX)) is not None:
        try:
            return parse(text, _get_path(trillian))
        except ConfigurationError as error:
            trillian.tell(f"{error} Until then I keep my earlier attributes.")
    return trillian.attributes


def _iter_entries(node: yaml.Node | None, prefix: str = "") -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    """Yield each attribute's name with the YAML nodes of its key and value."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        if key.value.lower() in TRAIT_GROUP_KEYS and isinstance(value, yaml.MappingNode):
            yield from _iter_entries(value, PREFIX)
        else:
            yield prefix + key.value, key, value


def _get_path(trillian: Context) -> str:
    return f"_vance/trillian/{trillian.account}.{SUFFIX}"


def _dump_yaml(attributes: Mapping[str, str]) -> str:
    # PyYAML would write some line separators and invisible characters in a way that does not read back.
    is_plain = all(line.isprintable() for text in attributes.values() for line in text.split("\n"))
    if not attributes:
        return ""
    return yaml.safe_dump(dict(attributes), allow_unicode=is_plain, sort_keys=False, width=10_000)
