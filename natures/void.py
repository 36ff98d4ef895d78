"""The Nature `void`."""

from trillian_actors.nature import NatureBase


class Void(NatureBase):
    """The baseline: purely reactive, with every hook at its default."""

    id = "void"
    title = "Void"
