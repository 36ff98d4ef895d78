"""The command channel: named calls that control a Trillian without a model. Third-party verbs import from here."""

from trillian_actors.commands.definition import Answer, Command, Context, verb

__all__ = ["Answer", "Command", "Context", "verb"]
