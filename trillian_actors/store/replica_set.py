"""Initiates a replica set on a new mongod, and queries the state of a replica set."""

from contextlib import suppress
from typing import Any

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure


def is_primary(uri: str, name: str, member: str) -> bool:
    """Return whether the server is primary, and initiate the replica set if needed. Poll until it is true."""
    client: MongoClient[Any]
    with MongoClient(uri, serverSelectionTimeoutMS=100) as client:
        try:
            hello = client.admin.command("hello")
            if "setName" not in hello:
                client.admin.command("replSetInitiate", {"_id": name, "members": [{"_id": 0, "host": member}]})
        except ConnectionFailure, OperationFailure:  # not listening yet, or still reading its configuration
            return False
        return bool(hello["isWritablePrimary"])


def list_unhealthy_members(client: MongoClient[Any]) -> list[str]:
    with suppress(OperationFailure):  # the database user may lack the privilege
        return [
            member["name"] for member in client.admin.command("replSetGetStatus")["members"] if not member["health"]
        ]
    return []


def get_transaction_lifetime_seconds(client: MongoClient[Any]) -> int | None:
    name = "transactionLifetimeLimitSeconds"
    with suppress(OperationFailure):
        return int(client.admin.command({"getParameter": 1, name: 1})[name])
    return None
