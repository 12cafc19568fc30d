"""`--help` is grouped by task, speaks no Python, and gives examples that work."""

import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from accelfleet.cli.help import TASKS, examples
from accelfleet.cli.main import app
from support.tools import STACKS

ROOT = get_command(app)
OFFLINE = {"init", "validate", "cost", "where", "diff", "slots", "job", "catalog", "schema"}


def paths(group=ROOT, above=()):
    for name, command in getattr(group, "commands", {}).items():
        yield " ".join((*above, name))
        yield from paths(command, (*above, name))


def run(line):
    return CliRunner().invoke(app, shlex.split(line), prog_name="accelfleet")


def test_the_first_page_has_every_command_under_a_task_with_an_example():
    page = run("--help").stdout
    assert sorted(name for task in TASKS.values() for name in task) == sorted(paths())
    for title, names in TASKS.items():
        section = page.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        listed = re.findall(r"^  ([\w-]+) +[A-Z].*\.\n +accelfleet \1\b", section, re.M)
        assert listed == [name for name in names if " " not in name]


@pytest.mark.parametrize("path", ["", *paths()])
def test_no_page_shows_a_type_or_leaves_anything_unexplained(path):
    result = run(f"{path} --help")
    assert result.exit_code == 0
    assert result.stdout == run(f"{path} -h").stdout
    assert not re.search(r"<[a-z]+|[{}]|x>=|\bNone\b", result.stdout)
    assert all(example in result.stdout for example in examples(path))
    assert max(map(len, result.stdout.splitlines())) <= 90


def test_flags_take_nothing_and_values_are_named():
    assert run("up --help").stdout.startswith("Usage: accelfleet up FLEET [OPTIONS]\n")
    assert re.search(r"-y, --yes +Do not ask", run("up --help").stdout)
    assert re.search(r"--nodes N +Run on N whole nodes", run("job --help").stdout)
    assert run("up").stderr.startswith("Usage: accelfleet up FLEET [OPTIONS]\n")


@pytest.mark.long
@pytest.mark.parametrize("example", [each for path in paths() for each in examples(path)])
def test_each_example_runs_or_if_it_needs_a_stack_parses(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fleet.yaml", "deployed.yaml"):
        (tmp_path / name).write_text((STACKS / "research.yaml").read_text())
    words, command = shlex.split(example)[1:], ROOT
    if words[0] in OFFLINE:
        result = run(shlex.join(words))
        assert (result.exit_code, bool(result.stdout)) == (0, True), result.exception
        return
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    assert command.make_context("accelfleet", words).params
