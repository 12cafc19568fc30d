"""The annotations of the objects that are made beside others', with `kueue: existing`."""

from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from accelfleet.components.kubernetes.neighbours import Key
from accelfleet.config.data import Json, at
from accelfleet.config.kueue import OWNER
from accelfleet.kinds.occupants import pulumis_manager

_MANAGER = "pulumi.com/patchFieldManager"
_OURS = "pulumi-kubernetes-accelfleet"


@dataclass(frozen=True)
class Marks:
    """Names an object's fleet, and lets the stack own all of an object that it takes back."""

    prefix: str
    held: Mapping[Key, Json]
    """The stack's records."""
    live: Mapping[Key, Json]
    """The objects that the stack takes back."""

    def __call__(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        metadata = args.props.get("metadata")
        if not isinstance(metadata, dict):
            return None
        key = args.type_.rpartition(":")[2], metadata["name"]
        marks = {OWNER: self.prefix, "pulumi.com/patchForce": "true", _MANAGER: self._manager(key)}
        props = {**args.props, "metadata": metadata | {"annotations": marks}}
        return pulumi.ResourceTransformationResult(props, args.opts)

    def _manager(self, key: Key) -> str:
        """The field manager that a lost stack applied the object with, if it did.

        A field stays for as long as any manager has it. Under a second name, an edit could never
        remove one, such as the taint of a pool that was draining.
        """
        if kept := (at(self.held.get(key), "inputs.metadata.annotations") or {}).get(_MANAGER):
            return str(kept)
        return pulumis_manager(self.live.get(key) or {}, "Apply") or _OURS
