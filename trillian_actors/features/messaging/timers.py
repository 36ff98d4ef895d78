"""Durable timers. One that fires while its process is paused waits in the inbox, and is handled once afterwards."""

from trillian_actors.exceptions import NotFoundError
from trillian_actors.features.messaging import messages
from trillian_actors.records.base import generate_id
from trillian_actors.records.events import Event, Timer
from trillian_actors.records.processes import ProcessAddress
from trillian_actors.store import Db


def schedule_timer(db: Db, to: ProcessAddress, seconds: float, event: Event) -> str:
    timer = Timer(id=generate_id(), to=to, event=event, due=db.now() + seconds)
    db.timers.add(timer)
    return timer.id


def defer_event(db: Db, to: ProcessAddress, event: Event, due: float) -> None:
    """Keep `event` out of the inbox until `due`. From `NEVER` on, that means until a budget changes."""
    db.timers.add(Timer(id=generate_id(), to=to, event=event, due=due))


def cancel_timer(db: Db, process: str, id: str) -> Timer:
    timer = db.timers.get(id)
    if timer is None or timer.to.process != process:
        raise NotFoundError(f"No wakeup {id} is pending.")
    db.timers.remove(id)
    return timer


def fire_timer(db: Db, timer: Timer) -> None:
    if db.timers.remove(timer.id):
        messages.send_event(db, timer.to, timer.event)
