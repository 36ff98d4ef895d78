"""Tests that an interrupted commit is retried and not reported to the model as a tool error."""

import itertools

import pytest
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure, WriteConcernError

ERRORS = [OperationFailure("interrupted", 11601), OperationFailure("killed", 237), WriteConcernError("waited", 100)]


@pytest.mark.parametrize("error", ERRORS, ids=str)
@pytest.mark.parametrize("is_committed", [False, True])
def test_commit_interrupted_at_any_point_applies_task_once(simulation, trillian, monkeypatch, error, is_committed):
    commit = ClientSession.commit_transaction
    for failing_index in range(5):
        task = trillian.submit(f"Append n{failing_index} to log")
        commit_counter = itertools.count()

        def commit_or_fail(session, failing_index=failing_index, commit_counter=commit_counter):
            if next(commit_counter) != failing_index:
                return commit(session)
            commit(session) if is_committed else session.abort_transaction()
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(ClientSession, "commit_transaction", commit_or_fail)
            simulation.settle()
        assert task.refresh().status == "done"
        assert next(commit_counter) > failing_index
    assert simulation.client.documents.read("default", "log").split() == [
        f"n{failing_index}" for failing_index in range(5)
    ]
    assert sum(line.text.count("Appended <") for line in trillian.messages()) == 5
