"""Where the tests spare the engine a command, they get the answer that it would give."""

import json

from support.loopback.recall import saved_export


def test_an_export_is_the_file_that_an_update_an_import_or_an_init_saved(rehearsal, deployed):
    rehearsal.start_from(deployed("research"))
    folder, file = rehearsal.directory / "projects" / "accelfleet", rehearsal.folder / "state.json"
    env = {"PULUMI_BACKEND_URL": (rehearsal.directory / "backend").as_uri()}

    def pulumi(*words):
        rehearsal.run("pulumi", "stack", *words, cwd=folder)

    def exported(stack):
        pulumi("export", "--stack", stack, "--file", file)
        return {"deployment": None} | json.loads(file.read_text())

    for stack in ("organization/accelfleet/research", "research"):
        assert saved_export(folder, env, stack) == exported(stack)
    pulumi("import", "--stack", "research", "--file", file)
    assert saved_export(folder, env, "research") == exported("research")
    assert saved_export(folder, env, "new") is None
    pulumi("init", "new")
    assert saved_export(folder, env, "new") == exported("new")
