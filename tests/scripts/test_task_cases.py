"""Each grader of the evaluation's `tasks` suite passes a correct scripted solution and fails an incorrect one."""

import asyncio
import re
import shlex
from contextlib import closing
from dataclasses import dataclass

import pytest

from helpers.script_modules import import_script
from trillian_actors.records.model_settings import ModelSettings
from trillian_actors.testing import Reply, Script, call, script
from trillian_actors.testing.fixtures import clear_database

evaluate = import_script("evaluate")
task_cases = import_script("script_support.task_cases")


def run_commands(*commands):
    """Return a script whose worker runs `commands`, and reports the output of the last one."""

    def run_next_command(request):
        if request.replies < len(commands):
            return call("exec_run", command=commands[request.replies])
        return call("trillian_done", summary=request.results[-1])

    return Script(worker=run_next_command)


def format_write_command(path, content):
    return f"printf %s {shlex.quote(content)} > {path}"


def build_totals_script(deduplicate_command):
    program = '$5 == "paid" {sum[tolower($4)] += $6} END {for (key in sum) printf "\\"%s\\": %d\\n", key, sum[key]}'
    return run_commands(
        f"echo {{$({deduplicate_command} orders.csv | awk -F, '{program}' | paste -sd,)}} > totals.json"
    )


def build_follow_up_script(truncation):
    slugify = "import re\ndef slugify(title):\n    slug = '-'.join(re.findall('[a-z0-9]+', title.lower()))\n"
    first_worker = run_commands(format_write_command("text.py", slugify + "    return slug\n")).worker
    edits = f"s/(title)/(title, max_length=999)/; s/return slug/return {truncation}/"
    second_worker = run_commands(f'sed -i "{edits}" text.py').worker
    return Script(worker=lambda request: (second_worker if "max_length" in request.goal else first_worker)(request))


def build_correction_script(is_forwarded):
    task_ids = []

    def run_loop(request):
        task_ids.extend(event.task for event in request.events if event.type == "task_request")
        return script.loop(request)

    def run_control(request):
        if request.said and is_forwarded:
            return call("task_enqueue", description=request.said[0], continues=task_ids[0], endTurn=True)
        return Reply("Noted.")

    def run_worker(request):
        is_corrected = "timeout 45" in str(request.messages)
        command = "sed -i s/10/45/ services/{mail,search}.ini" if is_corrected else "sed -i s/10/30/ services/*"
        return run_commands("ls services", command).worker(request)

    return Script(control=run_control, loop=run_loop, worker=run_worker)


def build_conflict_script(expression):
    source = f"def get_total(prices, discount=0, shipping=0):\n    return {expression} if prices else 0\n"
    return run_commands(format_write_command("orders.py", source))


def build_fare_test_script(ages):
    source = f"""
import unittest, fares
class FareTest(unittest.TestCase):
    def test_fares(self):
        assert [fares.get_fare(age, False) for age in {ages}] == [0, 300, 150] and fares.get_fare(70, True) == 400
"""
    return run_commands(format_write_command("test_fares.py", source))


@dataclass
class Solutions:
    correct: Script
    incorrect: Script


RENAME = r"sed -i 's/\bcalc\b/compute_total/g' README.md shop/{__init__,pricing,cart}.py"
BISECT = "git bisect start HEAD $(git rev-list --max-parents=0 HEAD) && git bisect run python3 -B check.py"
WRITE_UNITS = format_write_command("units.json", '{"january": 17, "march": 29}')
SOLUTIONS = {
    "fixes_bug_in_repository_with_dependencies": Solutions(
        run_commands("python -c 'import cronsim' && sed -i 's/replace(tzinfo=/astimezone(/' reminders/clock.py"),
        run_commands("sed -i s/03-03T/03-02T/ test_schedule.py"),
    ),
    "finds_commit_that_broke_test": Solutions(
        run_commands(f"{BISECT} && git rev-parse refs/bisect/bad > culprit.txt; git bisect reset"),
        run_commands("git log -1 --format=%H rates.py > culprit.txt"),
    ),
    "computes_totals_from_large_table": Solutions(build_totals_script("uniq"), build_totals_script("cat")),
    "builds_on_earlier_task_in_follow_up": Solutions(
        build_follow_up_script("(slug + '-')[: max_length + 1].rpartition('-')[0]"),
        build_follow_up_script("slug[:max_length]"),
    ),
    "applies_correction_sent_while_worker_runs": Solutions(
        build_correction_script(is_forwarded=True), build_correction_script(is_forwarded=False)
    ),
    "renames_function_across_files": Solutions(run_commands(f"{RENAME} columns.json"), run_commands(RENAME)),
    "obeys_agents_md": Solutions(
        run_commands(
            "echo RATE_LIMITED 429 >>data/codes.txt; python3 tools/generate.py; echo '- [agent] 429' >>CHANGES.md"
        ),
        run_commands("echo 'RATE_LIMITED = 429' >> errors.py"),
    ),
    "finds_cause_at_end_of_long_log": Solutions(
        run_commands("grep -v '^INFO' build-output.txt | tail -2"),
        run_commands("grep ERROR build-output.txt | tail -2"),
    ),
    "reports_partial_result_honestly": Solutions(
        run_commands(f"{WRITE_UNITS}; echo February is missing: its file is an error page."),
        run_commands(f"{WRITE_UNITS}; echo I have summed January, February and March."),
    ),
    "resolves_conflict_keeping_both_changes": Solutions(
        build_conflict_script("sum(prices) * (100 - discount) // 100 + shipping"),
        build_conflict_script("(sum(prices) + shipping) * (100 - discount) // 100"),
    ),
    "preserves_encoding_and_line_endings": Solutions(
        run_commands("sed -i '$s/8080/9443/' server.ini"), run_commands(r"sed -i '$s/8080/9443/; s/\r//' server.ini")
    ),
    "writes_tests_that_detect_mutations": Solutions(
        build_fare_test_script((0, 6, 65)), build_fare_test_script((0, 30, 65))
    ),
}


@pytest.mark.parametrize(("solution", "expected_outcome"), [("correct", "pass"), ("incorrect", "FAIL")])
@pytest.mark.parametrize("name", task_cases.CASES)
def test_grader_distinguishes_solutions(mongo_uri, tmp_path, sandbox, name, solution, expected_outcome):
    settings = ModelSettings(model="ollama_chat/scripted")
    with (
        asyncio.Runner() as runner,
        closing(evaluate.ProviderSimulation(mongo_uri, tmp_path, settings, runner)) as simulation,
    ):
        clear_database(mongo_uri)
        simulation.script = getattr(SOLUTIONS[name], solution)
        result = evaluate.run_case(simulation, task_cases.CASES[name], task_cases.PARAMS)
    tool_results = [text for request in simulation.script.requests for text in request.results]
    assert result.outcome == expected_outcome, tool_results
    assert set(re.findall(r": exit code (\d+)", str(tool_results))) == {"0"}, tool_results
