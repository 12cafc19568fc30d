"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import jsonschema
import pulumi
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from accelfleet.cli.main import app
from accelfleet.config.file.loader import load_fleet
from accelfleet.config.schema import whole_schema
from support import pages
from support.mocks import registered
from support.tools import ROOT, STACKS


def blocks(*languages):
    for page in pages.ALL:
        for language, text in pages.blocks(page):
            if language in languages:
                yield page, text


def cases(pairs):
    return [pytest.param(text, id=f"{page.stem}-{n}") for n, (page, text) in enumerate(pairs)]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def commands():
    for page, block in blocks("sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.match(r"accelfleet ([^|>]*)", line):
                yield page, shlex.split(found[1], comments=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("accelfleet.catalog.prices.is_stale", lambda _: False)
    (tmp_path / "fleet.yaml").write_text((STACKS / "research.yaml").read_text())
    larger = (tmp_path / "fleet.yaml").read_text().replace("nodes: 4,", "nodes: 6,", 1)
    (tmp_path / "deployed").mkdir()
    for name in ("deployed.yaml", "deployed/fleet.yaml"):
        (tmp_path / name).write_text(larger)


@pytest.mark.parametrize(
    "text", cases(b for b in blocks("yaml") if re.search("^name:", b[1], re.M))
)
def test_each_fleet_is_valid(text):
    assert load_fleet(STACKS / "fleet.yaml", text.encode()).name


@pytest.mark.parametrize("words", cases(commands()))
def test_each_command_runs_or_if_it_needs_a_stack_parses(words, project):
    if pages.is_offline(words):
        result = CliRunner().invoke(app, words)
        refused = getattr(result.exception, "status", 0) == 3 and "--fail-on-loss" in words
        assert (refused or result.exit_code == 0) and result.output, result.output
    else:
        command = get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        assert command.make_context("accelfleet", list(words)).params


def test_a_transcript_that_is_wrong_fails():
    (command,) = pages.commands("$ count\none\n...\nfour ... six\n$ echo $?\n3\n")
    assert (command.line, command.status) == ("count", 3)
    command.check("one\ntwo\nthree\n\nfour  five six\n")
    for printed in ("zero\none\nfour five six\n", "one\nfour five\n", "four five six\none\n"):
        with pytest.raises(AssertionError):
            command.check(printed)


@pytest.mark.parametrize("code", cases(blocks("python")))
def test_each_program_runs(code, project, cloud, monkeypatch, capsys):
    monkeypatch.setenv("PULUMI_CONFIG", json.dumps({"accelfleet:fleet": "fleet.yaml"}))
    if "StackReference" in code:
        _check_the_consumer(code, monkeypatch)
    else:
        assert registered(lambda: exec(code, {})) or capsys.readouterr().out


def _check_the_consumer(code, monkeypatch):
    from accelfleet.config import load_fleet

    pool = load_fleet("fleet.yaml").pools()["train"]["h100"]
    pools = {"train/h100": json.loads(pool.model_dump_json(), parse_int=float)}
    exported = []
    monkeypatch.setattr(pulumi.StackReference, "__init__", lambda *_: None)
    monkeypatch.setattr(
        pulumi.StackReference, "require_output", lambda *_: pulumi.Output.from_input(pools)
    )
    monkeypatch.setattr(pulumi, "export", lambda _, value: value.apply(exported.append))
    registered(lambda: exec(code, {}))
    assert exported == [pool.slots.classes[0].resources.requests]


@pytest.mark.parametrize("page", pages.ALL, ids=lambda page: page.name)
def test_each_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in map(anchor_of, headings)


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "generate_docs.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_every_key_is_found_by_following_the_reference_from_the_top_of_the_file():
    parts = re.split(r"^#+ (.*)", (ROOT / "docs/fleet.md").read_text(), flags=re.M)
    sections = dict(zip(map(anchor_of, parts[1::2]), parts[2::2], strict=True))
    assert len(sections) == len(parts) // 2
    schema, seen = whole_schema(), set()

    def table(anchor):
        return dict(re.findall(r"^\| `(\w+)` \| (.*)", sections[anchor], re.M))

    def follow(anchor, model):
        rows, required = table(anchor), model.get("required", [])
        assert list(rows)[: len(required)] == required, anchor
        for other, keys in re.findall(r"\(#([\w-]+)\), it takes (.*)", sections[anchor]):
            rows |= {key: table(other)[key] for key in re.findall(r"`(\w+)`", keys)}
        assert rows.keys() == model["properties"].keys(), anchor
        for key, field in model["properties"].items():
            meaning = " ".join(field["description"].split())
            assert "const" in field or meaning in rows[key].replace("\\|", "|"), (anchor, key)
            if rows[key].startswith("true or false |") and field["default"] is not False:
                assert "Default" in rows[key], (anchor, key)
            inner = dict.fromkeys(re.findall(r'"\$ref": "#/\$defs/(\w+)', json.dumps(field)))
            for name, link in zip(inner, re.findall(r"\(#([\w-]+)\)", rows[key]), strict=True):
                seen.add(name)
                follow(link, schema["$defs"][name])

    follow("the-top-of-the-file", schema)
    assert seen == schema["$defs"].keys()


@pytest.mark.parametrize(
    "line",
    [
        "from accelfleet.jobs.history import as_csv, as_html, usage",
        "from accelfleet.jobs.burn_in import Subject, judge_logs",
    ],
)
def test_the_librarys_offline_names_load_no_sdk(line):
    code = f"{line}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pulumi", "botocore", "google.auth", "google.cloud"}.isdisjoint(loaded)


def test_each_default_in_the_reference_is_a_value_that_its_key_takes():
    schema = whole_schema()
    for model in (schema, *schema["$defs"].values()):
        for field in model["properties"].values():
            if isinstance(field.get("default"), str | int | float):
                validator = jsonschema.Draft202012Validator(field | {"$defs": schema["$defs"]})
                validator.validate(field["default"])
