"""The file tools, on a copy of a user's directory."""

import pytest

from helpers.common import DONE
from trillian_actors.testing import call, in_order
from trillian_actors.tools import TOOLS, file_access, file_search


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def run_calls(simulation, trillian, directory):
    """Return a function that runs tool calls on the given files, accepts the changes and returns the results."""

    def run(files, *calls):
        for path, data in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(data)
        simulation.script.worker = in_order(*calls, DONE)
        task = trillian.submit("Work", dir=directory)
        simulation.settle()
        if b"".join(task.refresh().files.diff()):
            task.files.accept()
        return [text for request in simulation.script.of("worker") for text in request.results]

    return run


def test_every_parameter_is_described():
    for name, tool in TOOLS.items():
        if name.startswith(("file_", "doc_")):
            properties = tool.schema["function"]["parameters"]["properties"]
            assert [key for key, value in properties.items() if not value.get("description")] == [], name


@pytest.mark.parametrize(("encoding", "bom"), [("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("cp1252", "")])
def test_encoding_and_line_endings_are_preserved(run_calls, directory, encoding, bom):
    data = f"{bom}Müller\r\nflask==3.0\r\n".encode(encoding)
    read, matches, *_ = run_calls(
        {"edited": data, "written": data},
        call("file_read", path="edited"),
        call("file_grep", pattern=r"3\.0$", path="edited"),
        call("file_edit", path="edited", oldText="Müller", newText="Müller\n5 €"),
        call("file_write", path="written", content="Größe\n"),
    )
    assert (read, matches) == ("Müller\r\nflask==3.0\r\n", "edited:2: flask==3.0")
    assert (directory / "edited").read_bytes() == f"{bom}Müller\r\n5 €\r\nflask==3.0\r\n".encode(encoding)
    assert (directory / "written").read_bytes() == f"{bom}Größe\r\n".encode(encoding)


def test_unencodable_character_is_refused_and_invalid_byte_stays(run_calls, directory):
    *refusals, replaced = run_calls(
        {"legacy": b"caf\xe9", "damaged": "ü a a ".encode() + b"\xff"},
        call("file_edit", path="legacy", oldText="café", newText="→"),
        call("file_write", path="legacy", content="→"),
        call("file_edit", path="damaged", oldText="a", newText="ä", replaceAll=True),
    )
    assert all("cp1252, which has no '→'" in refusal for refusal in refusals)
    assert "2 occurrences" in replaced
    assert (directory / "legacy").read_bytes() == b"caf\xe9"
    assert (directory / "damaged").read_bytes() == "ü ä ä ".encode() + b"\xff"


def test_read_returns_50_kb_and_continuation_hint(run_calls):
    line = "x" * 99 + "\n"
    first, remainder, past_end = run_calls(
        {"log": line.encode() * 501}, *(call("file_read", path="log", startLine=number) for number in (1, 501, 600))
    )
    assert first == line * 500 + "[More follows: call again with startLine=501.]"
    assert remainder == line
    assert "ends at line 501" in past_end


def test_wrong_path_shows_nearest_match(run_calls):
    results = run_calls(
        {"src/app/config.py": b"", "src/app/main.py": b"", "README.md": b""},
        call("file_read", path="config.py"),
        call("file_edit", path="src/app/confg.py", oldText="a", newText="b"),
        call("file_grep", pattern="a", path="readme.md"),
        call("file_list", path="app"),
        call("file_glob", pattern="*", path="src/apps"),
    )
    suggestions = [result.partition("Nearest: ")[2] for result in results]
    assert suggestions == ["src/app/config.py", "src/app/config.py", "README.md", "src/app/", "src/app/"]


def test_missing_dependency_file_points_to_exec_run(run_calls):
    [result] = run_calls({"index.js": b""}, call("file_read", path="node_modules/left-pad/index.js"))
    assert result.endswith("use exec_run.")


def test_searches_skip_dependency_directories_unless_named(run_calls):
    results = run_calls(
        dict.fromkeys(("a.py", "src/b.ts", "src/lib/c.tsx", "vendor/d.py"), b"needle"),
        call("file_glob", pattern="*.py"),
        call("file_glob", pattern="src/**/*.{ts,tsx}"),
        call("file_glob", pattern="lib/*", path="src"),
        call("file_glob", pattern="vendor/**"),
        call("file_glob", pattern="*", limit=1),
        call("file_grep", pattern="needle", pathGlob="*.py"),
        call("file_grep", pattern="needle", path="vendor"),
        call("file_glob", pattern="d.py"),
    )
    assert results == [
        "a.py",
        "src/b.ts\nsrc/lib/c.tsx",
        "src/lib/c.tsx",
        "vendor/d.py",
        "a.py\n[More match: narrow the search, or raise limit.]",
        "a.py:1: needle",
        "vendor/d.py:1: needle",
        "Nothing matches.\n[Not searched: vendor. Give one as path to search it.]",
    ]


@pytest.mark.parametrize("block_bytes", [3, 1000])
def test_grep_context_is_independent_of_block_size(run_calls, monkeypatch, block_bytes):
    monkeypatch.setattr(file_access, "BLOCK_BYTES", block_bytes)
    data = "a\r\nb\r\n  hit\r\nc\r\nhit\r\nd\r\ne\r\ncafé\r\nhit".encode("cp1252")
    [result] = run_calls({"f": data}, call("file_grep", pattern="hit", contextLines=1))
    assert result == "f-2- b\nf:3:   hit\nf-4- c\nf:5: hit\nf-6- d\n--\nf-8- café\nf:9: hit"


def test_grep_shows_match_in_long_line(run_calls):
    [result] = run_calls({"min.js": b"x" * 3_000_000 + b"needle;\n"}, call("file_grep", pattern="needle"))
    assert result == f"min.js:1: …{'x' * 100}needle;"


def test_grep_matches_decomposed_accent(run_calls):
    assert run_calls({"f": "cafe\u0301".encode()}, call("file_grep", pattern="café")) == ["f:1: café"]


def test_grep_reports_timeout(run_calls, monkeypatch):
    monkeypatch.setattr(file_search, "SEARCH_TIMEOUT_SECONDS", 0.2)
    [result] = run_calls({"slow": b"a" * 60 + b"!"}, call("file_grep", pattern="^(a|aa)+$"))
    assert "Timed out after 0.2 s, at slow" in result
