"""A scripted model. It tests the runtime, and says nothing about the behaviour of a real model."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from trillian_actors.testing.messages import Event, Reply, Request, call

type Policy = Callable[[Request], Reply]


def control(request: Request) -> Reply:
    """Enqueue a task for each user message, and repeat every report."""
    reply = sum((call("task_enqueue", description=text, endTurn=True) for text in request.said), Reply())
    reports = [event.body for event in request.events] or ["On it."]
    return Reply("\n\n".join(reports)) + reply


def loop(request: Request) -> Reply:
    """Start one worker per task, in the project that "in project NAME" names, and conclude with its outcome."""
    return (
        sum(map(_handle_event, request.events), Reply())
        if any(_handle_event(event).calls for event in request.events)
        else Reply("Noted.")
    )


def worker(request: Request) -> Reply:
    """Execute a goal of the form "Save note NAME [steps=N]", "Append LINE to PATH" or "inventory"."""
    if note := re.search(r"Save note (\S+)(?:.* steps=(\d+))?", request.goal):
        last_reply = next((message for message in reversed(request.messages) if message.get("tool_calls")), {})
        last_arguments = last_reply.get("tool_calls", [{}])[0].get("function", {}).get("arguments", "")
        written_count = int(match[1]) if (match := re.search(r"/(\d+)\.md", last_arguments)) else 0
        if written_count < int(note[2] or 1):
            return call("doc_write", path=f"notes/{note[1]}/{written_count + 1}.md", content=f"Note {note[1]}. " * 12)
        return call("trillian_done", summary=f"Saved note {note[1]}")
    if append := re.search(r"Append (\S+) to (\S+)", request.goal):
        append_call = call("doc_append", path=append[2], content=f"{append[1]}\n")
        return in_order(append_call, call("trillian_done", summary=f"Appended <{append[1]}>"))(request)
    if "inventory" in request.goal.lower():
        return _write_inventory(request)
    return call("trillian_done", summary="The scripted model does not know this task.")


def in_order(*replies: Reply) -> Policy:
    """Return a policy that answers a process's nth request with the nth of `replies`. The last reply repeats."""
    return lambda request: replies[min(request.replies, len(replies) - 1)]


@dataclass
class Script:
    """One replaceable policy per role. `summary` answers other requests without tools, such as compaction."""

    control: Policy = control
    loop: Policy = loop
    worker: Policy = worker
    summary: Policy = lambda request: Reply("The earlier work is finished.")
    reflection: Policy = lambda request: Reply('{"keep": false}')
    requests: list[Request] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def respond(self, request: Request) -> Reply:
        self.requests.append(request)
        if error_message := request.find_protocol_error():
            self.refused.append(error_message)
            return Reply(error_message, status=400)
        policy: Policy = getattr(self, request.role)
        return policy(request)

    def of(self, role: str) -> list[Request]:
        """Return the requests that `role` has made, oldest first."""
        return [request for request in self.requests if request.role == role]


def _handle_event(event: Event) -> Reply:
    task = {"taskId": event.task, "endTurn": True}
    match event.type:
        case "task_request":
            project_argument = (
                {"projectId": match[1]} if (match := re.search(r"in project ([\w-]+)", event.body)) else {}
            )
            return call("cross_process_create", name=f"w-{event.task}", goal=event.body, **project_argument, **task)
        case "done" | "worker-reply":
            return call("task_complete", **task)
        case "blocked" | "stopped":
            return call("task_failed", reason=event.body, **task)
        case "ask":
            return call("task_needs_input", question=event.body, **task)
        case "task_answer":
            return call("process_steer", name=f"w-{event.task}", content=event.body, endTurn=True)
    return Reply()


def _write_inventory(request: Request) -> Reply:
    if request.replies == 0:
        return call("doc_list")
    listing = "\n".join(f"- {path}" for path in request.messages[3]["content"].splitlines())
    if request.replies == 1:
        return call("doc_write", path="inventory.md", content=f"# Inventory\n\n{listing}\n")
    return call("trillian_done", summary=f"I wrote `inventory.md`. It lists:\n\n{listing}")
