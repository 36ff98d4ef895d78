"""The MongoDB layer, with one module per collection. No other package imports pymongo or writes a query."""

from trillian_actors.store.connection import Store, is_outage
from trillian_actors.store.database import Db

__all__ = ["Db", "Store", "is_outage"]
