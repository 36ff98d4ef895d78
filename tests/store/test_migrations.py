"""The migrations between format versions."""

import pytest

from trillian_actors.store import migrations


@pytest.mark.parametrize(
    ("text", "failed", "expected_flags"),
    [
        ("Interrupted, outcome unknown: the call had started.", True, {"outcome_unknown": True}),
        ("HTTP 502\nBad gateway\n(outcome unknown)", True, {"outcome_unknown": True}),
        ("HTTP 404\nNot found", True, {}),
        ("HTTP 200\nThe page says: outcome unknown", False, {}),
        ("Job a1: still running\nCompiling", False, {"job_running": True}),
        ("Job a1: exit code 0\nserver: still running\n", False, {}),
    ],
)
def test_version_2_migration_sets_result_flags_from_text(simulation, text, failed, expected_flags):
    database = simulation.store.database
    result = {"call": 0, "text": text, "failed": failed}
    database.steps.insert_one({"process": "p", "number": 0, "at": 0, "result": result})
    migrations.MIGRATIONS[0](database)
    assert database.steps.find_one()["result"] == result | expected_flags
