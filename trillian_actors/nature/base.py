"""The base class for Natures."""

from trillian_actors.nature.context import Context
from trillian_actors.nature.interface import Nature


class NatureBase(Nature):
    """The class from which to derive a Nature. It adds the attributes to the prompt of every process."""

    def control_prompt_addendum(self, trillian: Context) -> str:
        """Return the attribute block for Control's prompt."""
        return self.attribute_block(trillian)

    def user_prompt_addendum(self, trillian: Context) -> str:
        """Return the attribute block for the loop's prompt."""
        return self.attribute_block(trillian)

    def worker_prompt_addendum(self, trillian: Context) -> str:
        """Return the attribute block for a worker's prompt."""
        return self.attribute_block(trillian)

    def attribute_block(self, trillian: Context) -> str:
        """Return the Trillian's attributes as a Markdown section, or "" if it has none."""
        lines = [f"- **{name}:** {value}".replace("\n", "\n  ") for name, value in trillian.attributes.items()]
        return "\n".join(["## Attributes (currently active on this Trillian)", *lines]) if lines else ""
