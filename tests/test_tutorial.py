"""docs/tutorial.md, followed to the letter through the real engine."""

import shlex

import jsonschema
import pytest

from accelfleet.config.schema import outputs_schema
from support import pages
from support.inventory import inventory
from support.tools import ROOT

pytestmark = pytest.mark.engine

ZONE = "projects/my-ml-project/locations/us-west4-a"


def follow(rehearsal):
    """Take each step of the page, and pause after each command with what it printed."""
    for language, text in pages.blocks(ROOT / "docs" / "tutorial.md"):
        if language == "diff":
            rehearsal.write(pages.edited(rehearsal.file.read_text(), text))
            continue
        assert language == "console"
        for command in pages.commands(text):
            program, *words = shlex.split(command.line)
            if program == "cd":
                rehearsal.folder /= words[0]
                rehearsal.file = rehearsal.folder / "fleet.yaml"
                yield command.line, ""
                continue
            assert program == "accelfleet"
            options = {"status": command.status, "input": command.typed}
            result = rehearsal.accelfleet(*words, **options, interleaved=True)
            command.check(result.stdout)
            yield command.line, result.stdout


def test_the_tutorial_prints_what_it_says_and_the_cloud_follows(rehearsal):
    steps = follow(rehearsal)

    def until(start):
        return next(printed for line, printed in steps if line.startswith(start))

    # The project also has a real stack's secrets, and a resource of its owner's.
    until("cd")
    settings = rehearsal.folder / "Pulumi.ml.yaml"
    secret = "  accelfleet:token: {secure: v1:real}\n"
    settings.write_text(real := f"encryptionsalt: v1:real\n{settings.read_text()}{secret}")
    with (rehearsal.folder / "__main__.py").open("a") as program:
        program.write("import pulumi\npulumi.ComponentResource('own:index:Thing', 'mine')\n")

    until("accelfleet up")
    rehearsal.run("pulumi", "stack", "export", "--file", "state.json", "--stack", "ml")
    assert "own:index:Thing" in (rehearsal.folder / "state.json").read_text()
    made = inventory(rehearsal, ZONE)
    [(arn, groups)] = made["clusters"].items()
    assert groups == {"a10g": 4, "system": 1}
    assert made["requests"] == [f"{ZONE}/queuedResources/ml-sweep"]

    until("accelfleet heal")  # A shrink was refused on the way.
    assert inventory(rehearsal, ZONE) == made

    assert "train/l40s: requested" in until("accelfleet up")
    assert inventory(rehearsal, ZONE) == made | {"clusters": {arn: {"l40s": 4, "system": 1}}}
    outputs = rehearsal.json("outputs")
    jsonschema.validate(outputs, outputs_schema())
    assert repr(outputs["pools"]["train/l40s"]["current_count"]) == "4"
    assert {c["kubeconfig"] for c in outputs["clusters"].values()} == {"[secret]"}

    rehearsal.cli("destroy", status=2)  # Nobody answers its question.
    assert until("accelfleet destroy").count("Retained: gcp:storage:Bucket") == 2
    assert not any(inventory(rehearsal, ZONE).values())
    assert settings.read_text() == real
    assert list(steps) == []
