"""Where the tests spare the engine a command, they get the answer that it would give."""

import json

import pytest

from support.loopback.recall import saved_export


@pytest.mark.parametrize("stack", ["research", "organization/accelfleet/research", "empty"])
def test_an_export_is_the_file_that_the_engine_saved(rehearsal, deployed, stack):
    rehearsal.start_from(deployed("research"))
    folder = rehearsal.directory / "projects" / "accelfleet"
    env = {"PULUMI_BACKEND_URL": (rehearsal.directory / "backend").as_uri()}
    if stack == "empty":
        rehearsal.run("pulumi", "stack", "init", stack, cwd=folder)
    printed = rehearsal.run("pulumi", "stack", "export", "--stack", stack, cwd=folder).stdout
    assert saved_export(folder, env, stack) == {"deployment": None} | json.loads(printed)
    assert saved_export(folder, env, "another") is None
