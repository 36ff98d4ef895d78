"""A first driver script: has a Trillian write an inventory of a project's documents.

uv run python scripts/inventory.py [PROJECT]
"""

import sys
from datetime import date

import trillian_actors

project = sys.argv[1] if len(sys.argv) > 1 else "default"

with trillian_actors.connect() as client:
    existing = [trillian for trillian in client.list() if trillian.project == project and trillian.state == "active"]
    trillian = existing[0] if existing else client.create(project=project)
    # With the key, a second run on the same day returns the existing task.
    task = trillian.submit("Write an inventory of the documents to inventory.md", key=f"inventory-{date.today()}")
    while task.wait().status == "needs_input":
        task.answer(input(f"{task.result}\n> "))
    print(task.status, task.result, sep="\n")
    sys.exit(task.status != "done")
