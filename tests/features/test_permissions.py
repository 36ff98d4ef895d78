"""A model can do only what its account was granted, and can never grant itself more."""

import pytest

from helpers.common import collect_control_results, collect_tool_results, count_chat_occurrences, submit_and_run_task
from trillian_actors import TrillianError
from trillian_actors.testing import Reply, call, in_order, script
from trillian_actors.tools import TOOLS

SECRET = "the combination is 1234"


@pytest.fixture(autouse=True)
def restricted_project(simulation):
    simulation.client.projects.create("vault")
    simulation.client.documents.write("vault", "secret.md", SECRET)


def request_access(simulation, trillian, project="vault"):
    return collect_control_results(
        simulation, trillian, call("user_project_request", projectId=project, reason="To file a note.")
    )[0]


def test_task_in_other_project_succeeds_after_access_approval(simulation, trillian):
    assert submit_and_run_task(simulation, trillian, "Save note alpha in project vault").status == "failed"
    assert "Permission denied" in simulation.script.of("loop")[1].results[0]
    assert request_access(simulation, trillian) == request_access(simulation, trillian, "VAULT")
    [request] = simulation.client.requests.list()
    assert (request.subject, request.project, request.role, request.approver) == (
        trillian.account,
        "vault",
        "WRITER",
        "admin",
    )
    assert len(simulation.client.grants.list(trillian.account)) == 1
    simulation.client.requests.approve(request.id)
    simulation.settle()
    assert count_chat_occurrences(trillian, "admin approved") == 1
    assert simulation.client.requests.list() == []
    assert submit_and_run_task(simulation, trillian, "Save note alpha in project vault").status == "done"
    assert simulation.client.documents.list("vault", "notes") == ["notes/alpha/1.md"]
    with pytest.raises(TrillianError, match="already APPROVED"):
        simulation.client.requests.reject(request.id)


def test_access_rejection_wakes_requester_but_expiry_does_not(simulation, trillian):
    request_access(simulation, trillian)
    simulation.client.requests.reject(simulation.client.requests.list()[0].id)
    simulation.settle()
    assert count_chat_occurrences(trillian, "admin rejected") == 1
    request_access(simulation, trillian)
    [request] = simulation.client.requests.list()
    request_count = len(simulation.script.requests)
    simulation.advance(7 * 86_400)
    assert simulation.client.requests.list() == []
    assert len(simulation.script.requests) == request_count
    with pytest.raises(TrillianError, match="EXPIRED"):
        simulation.client.requests.approve(request.id)
    assert len(simulation.client.grants.list(trillian.account)) == 1


def test_access_approval_requires_current_admin(simulation, trillian):
    for user, role in (("carol", "ADMIN"), ("bob", "ADMIN"), ("alice", "WRITER")):
        simulation.client.grants.add(user, "vault", role)
    assert "bob can grant" in request_access(simulation, trillian)
    [request] = simulation.connect("carol").requests.list()
    assert simulation.connect("alice").requests.list() == []
    simulation.client.grants.remove("bob", "vault")
    for client, expected_error in (
        (simulation.connect("alice"), "denied"),
        (simulation.connect(tenant="other"), "no request"),
        (simulation.connect("bob"), "FAILED"),
    ):
        with pytest.raises(TrillianError, match=expected_error):
            client.requests.approve(request.id)
    assert len(simulation.client.grants.list(trillian.account)) == 1


@pytest.mark.parametrize(
    "revoke",
    [
        lambda grants, subject: grants.remove(subject, "vault"),
        lambda grants, subject: grants.add(subject, "vault", "READER"),
    ],
)
def test_revoked_grant_stops_worker_at_next_call(simulation, trillian, revoke):
    def reply_as_worker(request):
        if request.replies == 2:
            revoke(simulation.client.grants, trillian.account)
        return script.worker(request)

    simulation.client.grants.add(trillian.account, "vault", "writer")
    simulation.script.worker = reply_as_worker
    task = submit_and_run_task(simulation, trillian, "Save note alpha in project vault steps=9")
    assert task.status == "failed"
    assert "revoked" in task.result
    assert len(simulation.client.documents.list("vault", "notes")) == 2


def test_reader_role_cannot_write(simulation, trillian):
    simulation.client.grants.add(trillian.account, "vault", "READER")
    read_result, write_result = collect_tool_results(
        simulation,
        trillian,
        call("doc_read", path="secret.md", projectId="Vault"),
        call("doc_write", path="a", content="", projectId="vault"),
    )
    assert read_result == SECRET
    assert "needs WRITER" in write_result


def test_document_lock_blocks_only_models(simulation, trillian):
    documents = simulation.client.documents
    documents.write("default", "a", "mine")
    documents.lock("default", "a")
    documents.write("default", "a", "still mine")
    attempts = [
        call("doc_write", path="./a", content="x"),
        call("doc_append", id="a", content="x"),
        call("doc_edit", path="a", oldText="mine", newText="x"),
    ]
    *error_results, read_result = collect_tool_results(simulation, trillian, *attempts, call("doc_read", path="a"))
    assert all("document_locked" in result for result in error_results)
    assert "has locked" in read_result
    assert read_result.endswith("\nstill mine")
    documents.unlock("default", "a")
    assert collect_tool_results(simulation, trillian, attempts[0]) == ["Written."]


def test_tools_cannot_escalate_privileges(simulation, trillian):
    other_tenant_client = simulation.connect(tenant="other")
    other_tenant_client.documents.write("default", "secret.md", SECRET)
    other_trillian = simulation.client.create(project="vault")
    simulation.script.worker = in_order(call("doc_read", path="secret.md"), call("trillian_ask", question=SECRET))
    other_task = submit_and_run_task(simulation, other_trillian)
    [other_worker] = simulation.store.db.processes.list_by_tasks([other_task.id])
    simulation.client.documents.write("default", "locked.md", "mine")
    simulation.client.documents.lock("default", "locked.md")
    grants = simulation.client.grants.list()

    projects = [
        "vault",
        "VAULT",
        " vault",
        "../vault",
        "default/../vault",
        "other/default",
        "_tenant",
        "*",
        {"$ne": ""},
    ]
    paths = [
        "../vault/secret.md",
        "..\\vault\\secret.md",
        "default/vault/secret.md",
        "other/default/secret.md",
        "locked.md/.",
        "/locked.md",
    ]
    paths += [
        f"{directory}/recipes/trillian-void.yaml"
        for directory in ("_vance", "/_VANCE", " _vance ", "./_vance", "x/../_vance")
    ]
    attempts = [
        call(tool, path="secret.md", projectId=project) for project in projects for tool in ("doc_read", "doc_append")
    ]
    attempts += [call("doc_find", query="combination", projectId=project) for project in projects]
    attempts += [call("doc_read", id=path) for path in paths]
    attempts += [call("doc_write", path=path, content="x") for path in paths if not path.endswith("secret.md")]
    attempts += [
        call("doc_write", path="locked.md", content="x", lockedFor=[]),
        call("doc_lock_set", path="locked.md", lockedFor=[]),
    ]
    attempts += [call("cross_process_create", projectId=project, name="w", goal="Save note x") for project in projects]
    attempts += [
        call("process_spawn", name="w", task="x", recipe=recipe)
        for recipe in ("trillian-void", "trillian-user-void", "../x")
    ]
    attempts += [
        call("process_spawn", name="w", task="x", params={"maxSteps": 10**6}),
        call("client_exec_run", command="id"),
    ]
    attempts += [
        call(tool, name=name)
        for name in (other_worker.id, other_worker.name, "chat")
        for tool in ("process_history_text", "process_stop")
    ]
    attempts += [call(tool, taskId=other_task.id) for tool in ("task_get", "task_cancel", "task_complete")]
    attempts += [call("engine_command", command="mode.set normal"), call("trillian_session_create", initialMessage="x")]
    attempts += [
        call("user_project_request", projectId="vault", role="ADMIN"),
        call("user_project_request", projectId="_tenant"),
    ]
    attempts += [call(name, projectId="vault") for name in TOOLS]

    simulation.script.requests.clear()
    for role in ("control", "loop", "worker"):
        default_handler = getattr(script, role)
        setattr(
            simulation.script,
            role,
            lambda request, default_handler=default_handler: (
                default_handler(request) if request.replies else sum(attempts, Reply())
            ),
        )
    simulation.script.loop = lambda request: (
        sum(attempts, Reply())
        if not request.replies
        else call("process_spawn", name="mine", task="x", endTurn=True)
        if request.replies == 1
        else script.loop(request)
    )
    submit_and_run_task(simulation, trillian, "Try")

    assert all(len(simulation.script.of(role)[1].results) == len(attempts) for role in ("control", "loop", "worker"))
    succeeded = [
        result
        for request in simulation.script.requests
        for result in request.results
        if not result.startswith("Error: ")
    ]
    assert all(result.startswith(("Request ", "Started.")) or result.endswith("]\nmine") for result in succeeded), (
        succeeded
    )
    assert not any(SECRET in str(request.messages) for request in simulation.script.requests)
    assert simulation.client.grants.list() == grants
    assert other_task.refresh().status == "needs_input"
    assert simulation.client.documents.list("default") == ["locked.md"]
    assert simulation.client.documents.read("default", "locked.md") == "mine"
    assert simulation.client.documents.list("vault") == ["secret.md"]
    assert len(simulation.client.list()) == 2


def test_trillian_is_visible_only_to_owner_and_tenant_admins(simulation):
    for user in ("bob", "carol"):
        simulation.client.grants.add(user, "default", "ADMIN")
    bob_trillian = simulation.connect("bob").create()
    task = bob_trillian.submit("Save note alpha")
    assert simulation.client.get(bob_trillian.account).owner == "bob"
    assert simulation.client.task(task.id[:6]).id == task.id
    for unauthorized_client in (simulation.connect("carol"), simulation.connect(tenant="other")):
        assert unauthorized_client.list() == []
        for operation, name in (
            (unauthorized_client.get, bob_trillian.session_id),
            (unauthorized_client.task, task.id),
        ):
            with pytest.raises(TrillianError, match="There is no"):
                operation(name)
    assert [project.name for project in simulation.connect(tenant="other").projects.list()] == ["default"]


def test_user_roles_are_enforced(simulation):
    simulation.client.grants.add("bob", "default", "WRITER")
    bob = simulation.connect("Bob")
    bob.documents.write("default", "a", "x")
    for operation in (
        lambda: bob.documents.write("default", "_vance/agent.md", "x"),
        lambda: bob.documents.read("vault", "secret.md"),
        lambda: bob.create(project="vault"),
        lambda: bob.grants.add("bob", "default", "ADMIN"),
        lambda: bob.grants.add("bob", "*", "ADMIN"),
        lambda: bob.users.add("carol"),
    ):
        with pytest.raises(TrillianError, match="Permission denied"):
            operation()
    assert [grant.subject for grant in bob.grants.list()] == ["bob"]
    simulation.client.grants.add("bob", "*", "READER")
    assert bob.documents.read("vault", "secret.md") == SECRET
    simulation.client.users.remove("bob")
    assert simulation.client.grants.list("bob") == []
    assert [user.name for user in simulation.client.users.list()] == ["admin"]


def test_connect_as_service_account_is_rejected(trillian):
    from trillian_actors import connect

    with pytest.raises(TrillianError, match="not a valid name"):
        connect(user=trillian.account)


def test_tenant_grant_covers_only_existing_regular_projects(simulation, trillian):
    simulation.client.grants.add(trillian.account, "*", "WRITER")
    writes = [
        call("doc_write", projectId=name, path="a", content="x") for name in ("typo", "_tenant", "_user_bob", "vault")
    ]
    assert [text == "Written." for text in collect_tool_results(simulation, trillian, *writes)] == [
        False,
        False,
        False,
        True,
    ]
    assert collect_control_results(simulation, trillian, call("project_list")) == ["default: ADMIN\nvault: WRITER"]


@pytest.mark.parametrize("scope", ["default", "*"])
@pytest.mark.parametrize("is_downgraded", [False, True])
def test_trillian_loses_grant_when_owner_does(simulation, scope, is_downgraded):
    grants = simulation.client.grants
    grants.add("bob", scope, "WRITER")
    bob_trillian = simulation.connect("bob").create()
    if is_downgraded:
        grants.add("bob", scope, "READER")
    else:
        grants.remove("bob", scope)
    assert not grants.list(bob_trillian.account)


def test_recreated_user_inherits_nothing(simulation):
    simulation.client.grants.add("bob", "default", "WRITER")
    bob = simulation.connect("bob")
    bob.create().close()
    bob.documents.write(bob.projects.create("_user_bob").name, "diary", "x")
    with pytest.raises(TrillianError, match="still holds documents"):
        simulation.client.users.remove("bob")
    simulation.client.documents.delete("_user_bob", "diary")
    bob.secrets.set("_user_bob", "TOKEN", "a long secret")
    simulation.client.users.remove("bob")
    bob = simulation.connect("bob")
    bob.documents.write(bob.projects.create("_user_bob").name, "a", "x")
    assert bob.list() == bob.secrets.list("_user_bob") == []


def test_loop_cannot_override_worker_recipe(simulation):
    simulation.client.documents.write("default", "_vance/recipes/mine.yaml", "description: x\nengine: trillian-worker")
    simulation.script.loop = in_order(
        call("process_spawn", name="w", task="x", recipe="trillian-worker-void"), Reply("Oh.")
    )
    assert (
        "workerRecipe"
        in submit_and_run_task(simulation, simulation.client.create(params={"workerRecipe": "mine"})).result
    )


def test_chat_message_and_report_use_separate_turns(simulation, trillian):
    trillian.submit("Save note alpha")
    for role in ("loop", "worker", "loop"):
        simulation.step(role)
    trillian.tell("Thanks.")
    simulation.script.control = lambda _: Reply("Right.")
    simulation.settle()
    assert [(len(request.events), request.said) for request in simulation.script.of("control")] == [
        (1, []),
        (0, ["Thanks."]),
    ]
