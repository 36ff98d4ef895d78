"""The `deployments` collection, which holds at most one record."""

from trillian_actors.records.cluster import Deployment
from trillian_actors.store.table import Table

CURRENT_DEPLOYMENT_ID = "current"


class DeploymentTable(Table[Deployment]):
    name = "deployments"
    record = Deployment

    def get_current(self) -> Deployment | None:
        return self.get(CURRENT_DEPLOYMENT_ID)

    def is_held_by(self, holder: str) -> bool:
        deployment = self.get_current()
        return deployment is not None and deployment.is_held_by(holder)

    def update_current(self, **fields: object) -> None:
        self.update_fields(CURRENT_DEPLOYMENT_ID, **fields)

    def release(self, holder: str) -> None:
        self._delete({"_id": CURRENT_DEPLOYMENT_ID, "holder": holder})

    def _serialize(self, record: Deployment) -> dict[str, object]:
        return super()._serialize(record) | {"_id": CURRENT_DEPLOYMENT_ID}
