import json
import sys
from datetime import date

import pytest
import yaml

from accelfleet.catalog import prices
from accelfleet.cli.__main__ import main


@pytest.fixture(autouse=True)
def today(monkeypatch):
    """Extended support starts on a date. Call this to move to another."""

    def move_to(day):
        monkeypatch.setattr(prices, "today", lambda: date.fromisoformat(day))

    move_to("2026-12-15")
    return move_to


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line in this process. A dict among the words is saved as a fleet file."""
    monkeypatch.chdir(tmp_path)
    for setting in ("disable", "freeze", "set_threshold"):
        monkeypatch.setattr(f"gc.{setting}", lambda *_: None)

    def run(*words, status=0):
        argv = []
        for n, word in enumerate(words):
            if isinstance(word, dict):
                (tmp_path / f"{n}.yaml").write_text(yaml.safe_dump(word, sort_keys=False))
            argv.append(f"{n}.yaml" if isinstance(word, dict) else str(word))
        monkeypatch.setattr(sys, "argv", ["accelfleet", *argv])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        assert end.value.code == status, out + err
        return json.loads(out) if "--json" in words else out + err

    return run


@pytest.fixture
def unlisted(monkeypatch):
    """Take products out of the price list, so that nothing can be estimated from them either."""

    def remove(*products):
        tables = [one for one in prices._snapshot()["tables"] if one["product"] not in products]
        monkeypatch.setattr(prices, "_snapshot", lambda: {"tables": tables})
        prices.by_region.cache_clear()

    yield remove
    prices.by_region.cache_clear()


@pytest.fixture
def unpriced_hyperpod(unlisted):
    unlisted("hyperpod", "hyperpod-disk")
