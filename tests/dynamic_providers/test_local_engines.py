"""Only a process that is known to have run on this machine is taken for dead."""

import os
import subprocess
import sys

import pytest

from accelfleet.dynamic_providers import local_engines

SIGNING = "from accelfleet.dynamic_providers.local_engines import *; print(signature())"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELFLEET_CACHE_DIR", str(tmp_path / "here"))


def signed(**variables):
    command = [sys.executable, "-P", "-c", SIGNING]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def test_a_signer_that_has_exited_has_ended_and_a_running_one_has_not():
    assert local_engines.signer_has_ended(signed())
    assert not local_engines.signer_has_ended(local_engines.signature())


def test_a_clone_with_our_hostname_and_machine_id_may_still_run(tmp_path):
    assert not local_engines.signer_has_ended(signed(ACCELFLEET_CACHE_DIR=str(tmp_path / "clone")))


def test_another_host_that_shares_our_cache_may_still_run(monkeypatch):
    theirs = signed()
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert not local_engines.signer_has_ended(theirs)


@pytest.mark.parametrize("text", ["", "0123456789ab 4194304", "a b c"])
def test_a_signature_that_cannot_be_read_may_still_run(text):
    assert not local_engines.signer_has_ended(text)
