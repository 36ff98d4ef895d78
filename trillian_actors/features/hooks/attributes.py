"""A Trillian's free-form attributes. Every change goes through `_save_attributes`, which notifies the Nature."""

import re
from collections.abc import Mapping

from trillian_actors.exceptions import InvalidArgumentError
from trillian_actors.features.hooks import runner as hook_runner
from trillian_actors.features.hooks.context import HookContext
from trillian_actors.features.hooks.nature_registry import NatureRegistry
from trillian_actors.features.messaging import messages
from trillian_actors.features.recipes import loader as recipe_loader
from trillian_actors.nature import Nature
from trillian_actors.records.processes import TrillianRecord
from trillian_actors.store import Db
from trillian_actors.utils.validation import validate_nonempty_text

MAX_CHARACTERS = 8000  # in total, because the attributes are part of every prompt


def format_attributes(trillian: TrillianRecord) -> str:
    return "\n".join(f"{name}: {value}" for name, value in trillian.attributes.items()) or "No attributes."


def set_attribute(db: Db, trillian_id: str, nature: Nature, name: str, value: str | None) -> str:
    """Set the attribute `name`, which is case-insensitive, or remove it if `value` is None."""
    trillian = db.trillians.require(trillian_id)
    name = name.strip()
    name = next((existing_name for existing_name in trillian.attributes if existing_name.lower() == name.lower()), name)
    changed = dict(trillian.attributes)
    if value is None:
        if changed.pop(name, None) is None:
            raise InvalidArgumentError(f"There is no attribute {name[:64]}.")
    else:
        changed[name] = validate_nonempty_text(value).replace("\r\n", "\n").strip()
    _save_attributes(db, trillian, nature, changed)
    return f"{name} is removed." if value is None else f"{name} is set."


def clear_attributes(db: Db, trillian_id: str, nature: Nature) -> str:
    _save_attributes(db, db.trillians.require(trillian_id), nature, {})
    return "The attributes are cleared."


def sync_edited_file(db: Db, registry: NatureRegistry, tenant: str, project: str, path: str) -> None:
    """Update the attributes after a human has edited one of the Trillian's own files.

    Call this in the transaction of the edit, so that no other change of an attribute can intervene.
    """
    account, _, suffix = path.removeprefix(recipe_loader.TRILLIAN_FILES_PREFIX).partition(".")
    trillian = (
        db.trillians.get_by_account(tenant, account) if path.startswith(recipe_loader.TRILLIAN_FILES_PREFIX) else None
    )
    if not trillian or project != (trillian.home or trillian.project) or not db.accounts.get_by_name(tenant, account):
        return
    nature = registry.get_nature(trillian.nature)()
    context = HookContext(db, trillian, trillian.params)
    edited: Mapping[str, str] = hook_runner.call_hook_safely(
        nature.edited_attributes, context, suffix, default=trillian.attributes
    )
    if error_message := _find_validation_error(nature, edited):
        messages.post_chat_message(db, trillian.id, f"{path}: {error_message} Until then I keep my earlier attributes.")
    elif edited != trillian.attributes:
        _save_attributes(db, trillian, nature, dict(edited))


def notify_nature(db: Db, trillian: TrillianRecord, nature: Nature, previous: Mapping[str, str]) -> None:
    """Call the Nature's hooks for a change from the attributes `previous`."""
    hook_runner.call_hook_safely(
        nature.store_attributes, HookContext(db, trillian, trillian.params), previous, default=None
    )
    hook_runner.enqueue_hook(db, trillian, nature, "attributes_changed")


def _find_validation_error(nature: Nature, attributes: Mapping[str, str]) -> str:
    """Return why `attributes` are invalid, or an empty string."""
    if not all(re.fullmatch(r"\w[\w .-]{0,63}", name) for name in attributes):
        return "An attribute's name has up to 64 letters, digits and . _ -."
    if sum(len(name) + len(text) for name, text in attributes.items()) > MAX_CHARACTERS:
        return f"The attributes may hold {MAX_CHARACTERS:,} characters in all; put longer texts into a document."
    return hook_runner.call_hook_safely(nature.attribute_problem, attributes, default="")


def _save_attributes(db: Db, trillian: TrillianRecord, nature: Nature, changed: dict[str, str]) -> None:
    if error_message := _find_validation_error(nature, changed):
        raise InvalidArgumentError(error_message)
    name = hook_runner.call_hook_safely(nature.call_name, changed, default=trillian.name)
    db.trillians.update_fields(trillian.id, attributes=changed, name=name)
    notify_nature(db, trillian.model_copy(update={"attributes": changed, "name": name}), nature, trillian.attributes)
