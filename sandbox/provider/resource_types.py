"""What the stand-in provider needs to know about a type of resource."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from accelfleet.sandbox.store import FakeCloud

Properties = dict[str, Any]

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
"""What the engine sends for a value that a preview cannot know."""


@dataclass(frozen=True)
class Made:
    """A resource that is being created or updated."""

    name: str
    """Its `name` input, else its Pulumi name."""
    digest: str
    """Hex digits that are stable for the resource, to make up ids from."""
    inputs: Properties
    provider: Properties
    """The provider's configuration, such as `region`."""


@dataclass(frozen=True)
class ResourceType:
    autonamed: bool = False
    """The real provider writes a name with a random suffix into inputs that have none."""
    computed: Callable[[Made], Properties] = lambda made: {}
    """The outputs that the cloud adds. An `id` among them becomes the resource's id."""
    undeletable: Callable[[Properties], str | None] = lambda state: None
    """Why the real provider would refuse to delete a resource in this state, if it would."""


@dataclass(frozen=True)
class ProviderSide:
    """One side of a provider's operation."""

    name: str
    """Its Pulumi name."""
    id: str
    state: Properties
    provider: Properties


class Backing:
    """What a real provider does in the fake cloud for one type. A method may raise a Refusal."""

    name_input: str | None = None
    """An input that names the object, so that a replacement has to delete the old one first."""
    read_back: tuple[str, ...] = ()
    """Inputs that are compared with what was last read from the cloud, if they are given."""

    def create(self, cloud: FakeCloud, new: ProviderSide) -> None: ...

    def update(self, cloud: FakeCloud, old: ProviderSide, new: ProviderSide) -> None: ...

    def delete(self, cloud: FakeCloud, old: ProviderSide) -> None: ...

    def read(self, cloud: FakeCloud, resource: ProviderSide) -> Properties | None:
        """The outputs that follow the cloud, or None if the object is gone."""
        return {}

    def imported(self, cloud: FakeCloud, id_: str) -> Properties | None:
        """The inputs that an import finds for this object, or None if there is none."""
        return None

    def corrected(self, state: Properties) -> Properties:
        """A state from an older sandbox, as the real provider would have written it."""
        return state

    def creating(self, cloud: FakeCloud, new: ProviderSide) -> bool:
        """Whether the cloud is still at a create that it will end, one way or the other."""
        return False

    def unsettled(self, cloud: FakeCloud, resource: ProviderSide) -> str | None:
        """Why the provider would wait, after a create and before an update or a delete."""
        return None

    def stillborn(self, cloud: FakeCloud, new: ProviderSide) -> str | None:
        """Why the create failed, though the object was made."""
        return None


def dig(value: Any, path: str) -> Any:
    """Follow a dotted path, through every item of a list. An unknown hides all beneath it."""
    if not path or value == UNKNOWN:
        return value
    if isinstance(value, list):
        return [dig(item, path) for item in value]
    key, _, rest = path.partition(".")
    return dig(value.get(key), rest) if isinstance(value, dict) else None


def put(properties: Properties, path: str, value: Any) -> Properties:
    """A copy with the value at a dotted path, or without that key if the value is None."""
    key, _, rest = path.partition(".")
    if rest:
        inner = properties.get(key)
        if not isinstance(inner, dict) and (inner is not None or value is None):
            return properties
        value = put(inner or {}, rest, value)
    return {k: v for k, v in (properties | {key: value}).items() if v is not None}


def whole(value: Any) -> Any:
    """Without nulls, which to a provider are no value, and with whole numbers as integers."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
