"""Creates and lists projects."""

from trillian_actors.features import access
from trillian_actors.features.projects import placement
from trillian_actors.records.access import ALL_PROJECTS, DEFAULT_PROJECT, DEFAULT_USER, Caller, Project, Role
from trillian_actors.store import Db
from trillian_actors.utils.validation import TENANT_PROJECT


def ensure_tenant(db: Db, tenant: str) -> None:
    if not db.projects.get_by_name(tenant, TENANT_PROJECT):
        admin = Caller(tenant, DEFAULT_USER)
        access.ensure_user(db, admin)
        for name in (TENANT_PROJECT, DEFAULT_PROJECT):
            ensure_project(db, admin, name)


def ensure_project(db: Db, user: Caller, name: str) -> Project:
    """Return the project `name`. If it is missing, create it with `user` as its admin."""
    if existing := db.projects.get_by_name(user.tenant, name):
        return existing
    home_node = None if name == TENANT_PROJECT else placement.find_least_loaded_node(db)
    project = Project(id=f"{user.tenant}/{name}", tenant=user.tenant, name=name, home_node=home_node, created=db.now())
    db.projects.add(project)
    if not access.has_role(db, user, ALL_PROJECTS, Role.ADMIN):
        access.upsert_grant(db, user, name, Role.ADMIN, by=user.name)
    return project


def list_visible_projects(db: Db, caller: Caller) -> list[Project]:
    granted = {grant.project for grant in db.grants.list_by_tenant(caller.tenant, caller.name)}
    projects = [project for project in db.projects.list_by_tenant(caller.tenant) if not project.name.startswith("_")]
    return [project for project in projects if granted & {project.name, ALL_PROJECTS}]
