"""A scripted model, and two ways to run Trillian on it. For pytest, see `trillian_actors.testing.fixtures`."""

from trillian_actors.testing.messages import Reply, Request, call
from trillian_actors.testing.script import Script, in_order
from trillian_actors.testing.simulation import Crash, Simulation

__all__ = ["Crash", "Reply", "Request", "Script", "Simulation", "call", "in_order"]
