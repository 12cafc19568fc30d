"""What the driver needs from a service. An adapter never waits, and observing never mutates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, at, plain
from accelfleet.dynamic_providers.ownership import Owner
from accelfleet.dynamic_providers.unknowns import is_unsettled
from accelfleet.kinds.documents import same, without

SETTINGS = ("access", "owner", "options")
"""The inputs that are ours. Every other input is a field of the service's create request."""


class Due(CloudError):
    """From `judge`: the edits that had to wait for the first ones to work can now be sent."""


@dataclass
class Observed:
    """An object as its service describes it."""

    id: str
    status: str
    description: Json
    message: str = ""
    """The service's own word on the last failure."""
    changing: bool = False
    deleting: bool = False
    version: int | None = None
    tags: dict[str, str] | None = None
    """None until asked for, since they cost a call."""

    def __str__(self) -> str:
        return self.status + (f" ({self.message})" if self.message and not self.changing else "")


class Adapter(ABC):
    """One resource: `props` is what it should be, and `olds` is what the state holds of it."""

    noun: ClassVar[str]
    timeouts: ClassVar[dict[str, int]]
    """Default seconds to `create`, `update` and `delete`."""
    create_only: ClassVar[tuple[str, ...]]
    """The paths of inputs that only a replacement can change."""
    found_by: ClassVar[tuple[str, ...]]
    """The inputs that `find` reads."""
    retaggable: ClassVar[bool] = False
    """Whether adopting an object gives it our marks, so that its last owner leaves it alone."""

    def __init__(self, props: Json, olds: Json | None = None) -> None:
        self.props: Json = without(plain(props), ("__provider", "observed"))
        self.olds: Json = without(plain(olds or {}), ("__provider", "observed"))
        self.record: Json = plain((olds or {}).get("observed") or {})
        self.request = without(self.props, SETTINGS)
        self.owner: Owner = self.props["owner"]
        self.options: Json = self.props["options"]

    def timeout(self, operation: str) -> int:
        return int(self.options.get(f"{operation}_timeout") or self.timeouts[operation])

    def replaces(self) -> list[str]:
        """The inputs whose change, or possible change, needs a new object."""

        def changed(path: str) -> bool:
            old, new = at(self.olds, path), at(self.props, path)
            return old is not None if is_unsettled(self.props, path) else not same(old, new)

        return sorted({path.partition(".")[0] for path in self.create_only if changed(path)})

    @property
    @abstractmethod
    def name(self) -> str:
        """The deterministic name that the request gives the object."""

    @abstractmethod
    def malformed(self) -> list[str]:
        """What the service's own model finds wrong with a fully known request."""

    @abstractmethod
    def observe(self, id_: str) -> Observed | None:
        """The recorded object, or None if it is certainly gone."""

    @abstractmethod
    def find(self) -> Observed | None:
        """The object, whoever made it, that stands where this one would be created."""

    @abstractmethod
    def owner_of(self, live: Observed) -> Owner | None: ...

    def owns(self, live: Observed) -> bool:
        return self.owner_of(live) == self.owner

    @abstractmethod
    def create(self) -> str:
        """Submit the request with our marks, and return the id."""

    @abstractmethod
    def delete(self, live: Observed) -> None:
        """Submit the deletion."""

    @abstractmethod
    def misfit(self, live: Observed) -> list[str]:
        """How a found object differs from the request in what can never be changed."""

    @abstractmethod
    def spent(self, live: Observed) -> str | None:
        """Why the object holds nothing and never will, so that replacing it loses nothing."""

    @abstractmethod
    def judge(self, live: Observed) -> None:
        """Return if the object works as requested. Raise Busy if it may yet, else CloudError."""

    def judge_parts(self, live: Observed, parts: Collection[str]) -> None:
        """The same, where what depends on the object needs only these parts of it."""
        self.judge(live)

    def forbidden(self) -> list[str]:
        """The refusals that a preview can already give."""
        return []

    def refusals(self, live: Observed) -> list[str]:
        """The edits that must not be sent, each with the way round."""
        return []

    def drift(self, live: Observed) -> list[str]:
        """How the object differs from the request in what an update can mend."""
        return []

    def as_seen(self, live: Observed) -> Json:
        """The request, with the live value in each field that has drifted."""
        return self.request

    def edits(self, live: Observed) -> dict[str, Callable[[], object]]:
        """The asynchronous calls that mend the object, by name and in order."""
        return {}

    def mark(self, live: Observed) -> None:
        """Bring the object's tags in line, our marks included, where the service allows it."""
        return

    def confirm(self, live: Observed) -> list[str]:
        """Note that the object was seen to work, and return any warnings about it."""
        return []

    def check_deletion(self, live: Observed) -> None:
        """Raise if a deletion under way cannot finish."""
        return

    def remember(self, live: Observed) -> Json:
        """What later operations must know, for the `observed` output."""
        return {}
