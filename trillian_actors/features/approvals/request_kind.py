"""The steps of approving or rejecting a request that all kinds of request share."""

from collections.abc import Callable
from dataclasses import dataclass

from trillian_actors.exceptions import ConflictError, Denied
from trillian_actors.records.access import AccessRequest, Caller, RequestStatus
from trillian_actors.records.approvals import ToolApproval
from trillian_actors.store import Db


@dataclass(frozen=True)
class RequestKind[R: AccessRequest | ToolApproval]:
    """The rules that differ between access requests, tool calls and trigger proposals.

    Attributes:
        can_decide: Returns whether the user may decide the request.
        describe_deciders: Names who may decide the request, for the error message.
        on_decided: Applies the decision after it is stored, in the same transaction.
        validate: Raises if a pending request can no longer be decided.
        can_fulfill: Returns whether the user's approval can take effect. If not, the status becomes FAILED.
    """

    can_decide: Callable[[Db, Caller, R], bool]
    describe_deciders: Callable[[R], str]
    on_decided: Callable[[Db, Caller, R], None]
    validate: Callable[[Db, R], None] | None = None
    can_fulfill: Callable[[Db, Caller, R], bool] | None = None


def decide_request[R: AccessRequest | ToolApproval](
    db: Db, user: Caller, kind: RequestKind[R], request: R, approved: bool
) -> R:
    """Store and apply the decision of `user`, and return the updated `request`. Call it in a transaction.

    Raises:
        Denied: If `user` may not decide `request`.
        ConflictError: If `request` is already decided or has expired.
    """
    if not kind.can_decide(db, user, request):
        raise Denied(f"Permission denied: only {kind.describe_deciders(request)} decides this.")
    if request.status is not RequestStatus.PENDING or request.expires <= db.now():
        raise ConflictError(f"Request {request.id} is already {request.status if request.decided_by else 'EXPIRED'}.")
    if kind.validate:
        kind.validate(db, request)
    if not approved:
        request.status = RequestStatus.REJECTED
    elif kind.can_fulfill and not kind.can_fulfill(db, user, request):
        request.status = RequestStatus.FAILED
    else:
        request.status = RequestStatus.APPROVED
    request.decided_by = user.name
    _save_request(db, request)
    kind.on_decided(db, user, request)
    return request


def _save_request(db: Db, request: AccessRequest | ToolApproval) -> None:
    if isinstance(request, AccessRequest):
        db.requests.upsert(request)
    else:
        db.approvals.upsert(request)
