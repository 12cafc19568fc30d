"""Each page's transcripts, run from top to bottom in a folder and a sandbox of the page's own.

The folder starts with the research fleet as fleet.yaml. A `diff` block edits that file. Each
command of a `console` block must print what the page shows, and gets `--sandbox` if it needs a
cloud. These comments, which readers do not see, set the scene:

    <!-- deployed: research -->     start from this example, after its `up`
    <!-- file: fleet.yaml -->       save the next block under this name
    <!-- $ accelfleet ... -->       run this, whatever it prints
    <!-- checked by tests/x.py -->  that test, which has a real Kueue, runs the next block
"""

import re
import shlex
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from accelfleet.cli.main import app
from support import pages
from support.tools import ROOT, STACKS

_BANNER = "Rehearsing in the sandbox: nothing here reaches a cloud.\n"
_PARTS = re.compile(r"^<!-- ([^\n]*) -->$|^```(\w+)\n(.*?)^```", re.S | re.M)


def steps(page):
    """Each thing to do, as its sort and its parts."""
    said = ""
    for comment, language, text in _PARTS.findall(page.read_text()):
        if comment.startswith("deployed: "):
            yield "deployed", comment.removeprefix("deployed: ")
        elif comment.startswith("$ "):
            yield "run", pages.Command(comment.removeprefix("$ "), pages.GAP)
        elif said.startswith("file: "):
            yield "file", said.removeprefix("file: "), text
        elif said.startswith("checked by "):
            assert page.name in (ROOT / said.removeprefix("checked by ")).read_text()
        elif language == "diff":
            yield "diff", text
        elif language == "console":
            yield from (("run", command) for command in pages.commands(text))
        said = comment


def words_of(command):
    """Its words, and the file that takes its output."""
    words = shlex.split(command.line, comments=True)
    return (words[1:-2], words[-1]) if words[-2:-1] == [">"] else (words[1:], None)


def needs_a_stack(page):
    return any(
        sort == "deployed" or (sort == "run" and not pages.is_offline(words_of(rest[0])[0]))
        for sort, *rest in steps(page)
    )


def run(command, rehearsal):
    assert command.line.startswith("accelfleet "), "Put other programs in an `sh` block."
    words, target = words_of(command)
    if pages.is_offline(words):
        with chdir(rehearsal.folder):
            result = CliRunner().invoke(app, words, input=command.typed)
        status = getattr(result.exception, "status", result.exit_code)
        printed, rest = (result.stdout, result.stderr) if target else ("", result.output)
        rest += f"{result.exception}\n" * hasattr(result.exception, "status")
    else:
        flag = ["--sandbox"] * {"sandbox", "--sandbox"}.isdisjoint(words)
        options = {"status": None, "input": command.typed, "interleaved": not target}
        result = rehearsal.accelfleet(*words, *flag, **options)
        status = result.returncode
        printed, rest = (result.stdout, result.stderr) if target else ("", result.stdout)
    assert status == command.status, f"$ {command.line}\n{rest}"
    command.check(rest.replace(_BANNER, ""))
    if target:
        (rehearsal.folder / target).write_text(printed)


def follow(page, rehearsal, deployed=None):
    rehearsal.write((STACKS / "research.yaml").read_text())
    for step in steps(page):
        match step:
            case "deployed", name:
                rehearsal.start_from(deployed(name))
            case "file", name, text:
                (rehearsal.folder / name).write_text(text)
            case "diff", text:
                rehearsal.write(pages.edited(rehearsal.file.read_text(), text))
            case "run", command:
                run(command, rehearsal)


@pytest.fixture(autouse=True)
def fresh_prices(monkeypatch):
    monkeypatch.setattr("accelfleet.catalog.prices.is_stale", lambda _: False)


def pytest_generate_tests(metafunc):
    if "page" in metafunc.fixturenames:
        own = [page for page in pages.ALL if page != pages.TUTORIAL and any(steps(page))]
        chosen = [one for one in own if needs_a_stack(one) == ("deployed" in metafunc.fixturenames)]
        metafunc.parametrize("page", chosen, ids=lambda page: page.stem)


def test_a_page_that_needs_no_stack(page, offline):
    follow(page, offline)


def test_a_page_that_needs_a_stack(page, rehearsal, deployed):
    follow(page, rehearsal, deployed)


def test_a_page_that_shows_other_output_fails(offline):
    wrong = offline.folder / "page.md"
    wrong.write_text("```console\n$ accelfleet validate fleet.yaml\nIt is fine.\n```\n")
    with pytest.raises(AssertionError, match="It printed"):
        follow(wrong, offline)
