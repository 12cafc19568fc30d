"""The fake cloud's memory: one JSON file that threads and processes share, and a kill spares."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

Json = dict[str, Any]

GONE: Json = {"gone": True}
"""The step that ends an object."""
ADDON = "addons/"
"""How the part of a fault's name starts, when it is an EKS add-on."""


@dataclass
class FakeCloud:
    """Everything in the fake cloud at one moment."""

    data: Json
    now: float
    delay: float
    directory: Path | None = None

    def objects(self, kind: str) -> dict[str, Json]:
        """The objects of one kind by id, with every step that is due applied."""
        objects: dict[str, Json] = self.data.setdefault(kind, {})
        for key, item in list(objects.items()):
            while item.get("steps") and item["steps"][0][0] <= self.now:
                item.update(item["steps"].pop(0)[1])
            if item.get("gone"):
                del objects[key]
        return objects

    def schedule(self, item: Json, at_once: Json, *later: Json) -> None:
        """Set fields now, then one set of fields each step, in place of what was planned."""
        item.update(at_once)
        item["steps"] = [[self.now + self.delay * n, step] for n, step in enumerate(later, 1)]

    def serial(self) -> int:
        self.data["serial"] = number = int(self.data.get("serial", 0)) + 1
        return number

    def arm(self, fault: str, name: str, times: int = 1, part: str = "") -> None:
        """Arm a fault. `part` narrows it to one pool or add-on of the cluster `name`."""
        armed = [fault, name, part] if part else [fault, name]
        self.data.setdefault("faults", []).extend([armed] * times)

    def strikes(self, fault: str, name: str) -> bool:
        """Whether a fault is armed for the object of this name. Striking uses it up."""
        return self.strikes_where(
            fault, lambda given, part: answers_to(name, given) and not part.startswith(ADDON)
        )

    def strikes_where(self, fault: str, meant: Callable[[str, str], bool]) -> bool:
        """The same, for an object that judges the armed name and part for itself."""
        for armed in self.data.get("faults", []):
            if armed[0] == fault and meant(armed[1], "".join(armed[2:])):
                self.data["faults"].remove(armed)
                return True
        return False


def answers_to(name: str, given: str) -> bool:
    """Whether an object answers to a name.

    An object called `<fleet>-<name>` also answers to its name in the fleet file.
    """
    return name == given or name.endswith(f"-{given}")


class Store:
    """`delay` is the length in seconds of each asynchronous step."""

    def __init__(
        self, directory: Path, delay: float, clock: Callable[[], float] = time.time
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.delay = delay
        self._clock = clock
        self._path = directory / "cloud.json"
        self._threads = threading.Lock()  # Threads queue here, since the file lock polls.
        self._processes = FileLock(directory / "cloud.lock")

    def look(self) -> FakeCloud:
        """The cloud as it is now, with no wait for those who change it. No change is saved."""
        return self._parsed(self._text())

    @contextmanager
    def open(self) -> Iterator[FakeCloud]:
        """Sole use of the cloud. Changes are saved whole, unless the block raises."""
        with self._threads, self._processes:
            cloud = self._parsed(before := self._text())
            kinds = set(cloud.data)
            yield cloud
            # A look at a kind that has no objects is no change.
            saved = {k: v for k, v in cloud.data.items() if v != {} or k in kinds}
            if (after := json.dumps(saved)) != before:
                draft = self._path.with_suffix(".draft")
                draft.write_text(after)
                draft.replace(self._path)

    def _text(self) -> str:
        return self._path.read_text() if self._path.exists() else "{}"

    def _parsed(self, text: str) -> FakeCloud:
        return FakeCloud(json.loads(text), self._clock(), self.delay, self._path.parent)
