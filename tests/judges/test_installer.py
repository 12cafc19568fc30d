"""What becomes of a judge that cannot be built. These tests build nothing."""

import shutil
import subprocess
import sys

import pytest

from support import tools

REQUIRE = "ACCELFLEET_REQUIRE_JUDGES"


def install(clone, *targets, **variables):
    """Run a clone's installer on a machine whose only programs are in the folder `bin`."""
    (clone / "scripts").mkdir(parents=True, exist_ok=True)
    script = shutil.copy(tools.ROOT / "scripts" / "install_tools.py", clone / "scripts")
    env = {"PATH": str(clone.parent / "bin"), "XDG_CACHE_HOME": str(clone.parent / "cache")}
    argv = [sys.executable, script, *targets]
    return subprocess.run(argv, env=env | variables, capture_output=True, text=True)


def test_without_its_toolchain_a_judge_is_skipped_unless_it_is_required(tmp_path, monkeypatch):
    clone, reason = tmp_path / "clone", "it is built with `go`, which is not on PATH"
    assert install(clone, "built").returncode == 0
    monkeypatch.setattr(tools, "BUILT", clone / ".tools" / "built")
    monkeypatch.delenv(REQUIRE, raising=False)
    with pytest.raises(pytest.skip.Exception, match=reason):
        tools.built("kueue")

    required = install(clone, "kueue", **{REQUIRE: "1"})
    assert (required.returncode, required.stderr) == (1, f"kueue is required, but {reason}\n")
    monkeypatch.setenv(REQUIRE, "1")
    with pytest.raises(pytest.fail.Exception, match=reason):
        tools.built("kueue")


def test_a_failed_build_is_tried_again_and_a_finished_one_serves_every_clone(tmp_path):
    name, npm = "pulumi-resource-eks", tmp_path / "bin" / "npm"
    npm.parent.mkdir()
    npm.touch(0o755)

    def attempt(clone, script):
        npm.write_text(f"#!/bin/sh\n{script}\n")
        printed = install(tmp_path / clone, name).stdout
        return printed, (tmp_path / clone / ".tools" / "built" / name / "bin" / name).exists()

    printed, found = attempt("first", "echo the disk is full >&2; exit 1")
    assert "the disk is full" in printed and not found
    assert attempt("first", "exit 0")[1]
    assert attempt("second", "exit 1") == ("", True)
