"""Has a Trillian find out why a GitHub Actions run failed, and with --rerun repeat it after a transient failure.

uv run python scripts/ci_observer.py OWNER/REPO [BRANCH] [--rerun]
"""

import os
import re
import sys
from getpass import getpass
from urllib.parse import quote

import trillian_actors

TRIGGER = """\
name: failures
every: 2m
sources:
  # Not status=failure: each rerun would move an old failure up into that list, where it looks new.
  - http: REPOSITORY/actions/runs?branch=BRANCH&per_page=100
    items: workflow_runs
    pages: 1
    headers:
      Authorization: Bearer ${secret:GITHUB_TOKEN}
key: "{{ item.id }}-{{ item.run_attempt }}"
# A fork's branch can have the same name. Runs and reruns must not trigger each other indefinitely.
filter: >-
  item.conclusion in ["failure", "timed_out", "startup_failure"]
  and item.head_repository.id == item.repository.id and item.run_attempt <= 2
fields: [id, name, run_attempt, display_title, head_sha, html_url]
maxTasksPerDay: 20
task: |
  A CI run has failed. Pass these steps to the worker as they are; RUN is the item's id.
  1. Find the failed jobs with http_request: GET REPOSITORY/actions/runs/RUN/jobs?per_page=100
  2. Read their logs: GET REPOSITORY/actions/jobs/JOB/logs
     The end of a long log is shown first. The cause is usually there, before the cleanup steps.
  The result is the run's link, the cause with the lines that show it, and what you did or a human should do.
"""
RERUN_STEP = """\
  Before that, only if run_attempt is 1 and the cause is passing, such as a timeout or a lost runner:
  POST REPOSITORY/actions/runs/RUN/rerun-failed-jobs
"""

POLICY = """\
tools:
  http_request:
    action: allow
    pin:
      headers:
        Authorization: Bearer ${secret:GITHUB_TOKEN}
    match:
      - {method: GET, url: "REPOSITORY/actions/runs/*/jobs?per_page=100"}
      - {method: GET, url: "REPOSITORY/actions/jobs/*/logs"}
"""
RERUN_RULE = """\
      - {method: POST, url: "REPOSITORY/actions/runs/*/rerun-failed-jobs"}
"""

if "--rerun" in sys.argv:  # not by default, since a job may deploy something
    sys.argv.remove("--rerun")
    TRIGGER += RERUN_STEP
    POLICY += RERUN_RULE
if len(sys.argv) not in (2, 3) or not re.fullmatch(r"[\w-]+/[\w.-]+", name := sys.argv[1]):
    sys.exit(__doc__)
branch = sys.argv[2] if len(sys.argv) == 3 else "main"
repository = f"{os.environ.get('GITHUB_API_URL', 'https://api.github.com')}/repos/{name}"
project = f"ci-{name.replace('/', '.').lower()}"[:63]
trigger = TRIGGER.replace("BRANCH", quote(branch, safe="")).replace("REPOSITORY", repository)
token = os.environ.get("GITHUB_TOKEN") or getpass("GitHub token: ")

try:
    with trillian_actors.connect() as client:
        existing = [
            trillian for trillian in client.list() if trillian.project == project and trillian.state == "active"
        ]
        observer = existing[0] if existing else client.create(project=project)
        client.secrets.set(project, "NEW_TOKEN", token)  # an invalid token must not replace a valid one
        _, [poll_result] = observer.triggers.test(trigger.replace("GITHUB_TOKEN", "NEW_TOKEN"))
        client.secrets.remove(project, "NEW_TOKEN")
        if poll_result.problem:
            if not existing:
                observer.delete()
            sys.exit(f"{name}: {poll_result.problem}")
        client.secrets.set(project, "GITHUB_TOKEN", token)
        client.documents.write(project, "_vance/policy.yaml", POLICY.replace("REPOSITORY", repository))
        observer.triggers.run(observer.triggers.apply(trigger).name)  # the first run records the existing items
        print(f"{observer.account} looks into each run on {branch} of {name} that fails from now on.")
except trillian_actors.TrillianError as error:
    sys.exit(str(error))
