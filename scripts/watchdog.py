"""Has a Trillian review each new pull request of a repository, and comment on it. Run it again to change anything.

uv run python scripts/watchdog.py OWNER/REPO
"""

import os
import re
import sys
from getpass import getpass

import trillian_actors

TRIGGER = """\
name: reviews
every: 5m
sources:
  - http: REPOSITORY/pulls?per_page=100
    headers:
      Authorization: Bearer ${secret:GITHUB_TOKEN}
key: "{{ item.number }}"
filter: not item.draft
fields: [number, title, body, user.login, html_url]
task: |
  Review a pull request. Pass these steps to the worker as they are; NUMBER is the item's number.
  1. Read its changes with http_request: GET REPOSITORY/pulls/NUMBER/files?per_page=100&page=1, then further pages.
  2. Look for faults, missing tests and risks. Be brief, and name files and lines.
  3. Post one comment with http_request: POST REPOSITORY/issues/NUMBER/comments with the JSON {"body": TEXT}.
     If the outcome is unknown, do not post again: GET that address, and say whether the comment is there.
  4. The result is the pull request's link and your verdict in one sentence.
"""

# Only these requests get the token, and no model sees it.
POLICY = """\
tools:
  http_request:
    action: allow
    pin:
      headers:
        Authorization: Bearer ${secret:GITHUB_TOKEN}
        Accept: application/vnd.github+json
    match:
      - {method: GET, url: "REPOSITORY/pulls/*/files?per_page=100&page=*"}
      - {method: GET, url: "REPOSITORY/issues/*/comments"}
      - {method: POST, url: "REPOSITORY/issues/*/comments"}
"""

if len(sys.argv) != 2 or not re.fullmatch(r"[\w-]+/[\w.-]+", name := sys.argv[1]):
    sys.exit(__doc__)
repository = f"{os.environ.get('GITHUB_API_URL', 'https://api.github.com')}/repos/{name}"
project = f"reviews-{name.replace('/', '.').lower()}"[:63]
trigger = TRIGGER.replace("REPOSITORY", repository)
token = os.environ.get("GITHUB_TOKEN") or getpass("GitHub token: ")

try:
    with trillian_actors.connect() as client:
        existing = [
            trillian for trillian in client.list() if trillian.project == project and trillian.state == "active"
        ]
        watchdog = existing[0] if existing else client.create(project=project)
        client.secrets.set(project, "NEW_TOKEN", token)  # an invalid token must not replace a valid one
        _, [poll_result] = watchdog.triggers.test(trigger.replace("GITHUB_TOKEN", "NEW_TOKEN"))
        client.secrets.remove(project, "NEW_TOKEN")
        if poll_result.problem:
            if not existing:
                watchdog.delete()
            sys.exit(f"{name}: {poll_result.problem}")
        client.secrets.set(project, "GITHUB_TOKEN", token)
        client.documents.write(project, "_vance/policy.yaml", POLICY.replace("REPOSITORY", repository))
        watchdog.triggers.run(watchdog.triggers.apply(trigger).name)  # the first run records the existing items
        print(f"{watchdog.account} reviews each pull request of {name} that is opened from now on.")
except trillian_actors.TrillianError as error:
    sys.exit(str(error))
