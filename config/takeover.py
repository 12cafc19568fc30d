"""The keys of an EKS or GKE pool that another tool made."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator

from accelfleet.config.base import Problem
from accelfleet.config.cluster import POOL_LABEL, SYSTEM_POOL, PoolSpec


def _whose_kueue(value: object) -> object:
    if value not in ("install", "existing"):
        raise ValueError("Write `existing` for a cluster that has Kueue, or leave this key out.")
    return value


Kueue = Annotated[Literal["install", "existing"], BeforeValidator(_whose_kueue)]


class Takeable(PoolSpec):
    """A pool that may be there already."""

    CLOUD_LABEL: ClassVar[str]
    """The label in which the cloud gives a node the name of its group."""
    WRITTEN_TO: ClassVar[tuple[str, ...]] = ("fallbacks", "fallback_after", "expires", "drain")
    """The keys that only work by changing the pool. The others can also describe it."""

    managed: bool = True
    """False if another tool owns the pool."""
    adopt: bool = False
    """Take over the pool of this name as it is, with the same nodes."""

    @property
    def made_elsewhere(self) -> bool:
        """If so, `labels` and `taints` are all that its nodes have, with none of ours added."""
        return self.adopt or not self.managed

    @property
    def by_cloud_label(self) -> bool:
        """Whether its nodes lack our label. Those of a pool that a lost stack made have it."""
        return self.made_elsewhere and POOL_LABEL not in self.labels

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.managed:
            if self.adopt:
                message = "`managed: false` leaves the pool to its owner. To adopt it, remove that."
                yield Problem(("adopt",), message)
            for key in self.WRITTEN_TO:
                if getattr(self, key) != type(self).model_fields[key].default:
                    yield Problem(
                        (key,),
                        f"`{key}` would change the pool, which has `managed: false`. Remove it, or "
                        "write `adopt: true` in place of `managed`.",
                    )
        elif self.adopt and vars(self).get("fallbacks"):
            message = "An adopted pool is in service, so it would never fall back. Remove this."
            yield Problem(("fallbacks",), message)


def takeover_problems(
    pools: Mapping[str, Takeable], kueue: str, *, existing: bool, key: str
) -> Iterator[Problem]:
    """What these keys need of their cluster. `key` is the one that names the user's own."""
    if kueue == "existing" and not existing:
        message = f"A cluster that accelfleet makes has no Kueue. Add `{key}`, or remove this key."
        yield Problem(("kueue",), message)
    for name, pool in pools.items():
        if not (pool.managed or existing):
            yield Problem(
                ("pools", name, "managed"),
                f"`destroy` would take this pool along with a cluster that accelfleet makes. Name "
                f"your cluster in `{key}`, or remove this key.",
            )
        if name == SYSTEM_POOL and pool.by_cloud_label:
            yield Problem(
                ("pools", name),
                f"The name {SYSTEM_POOL!r} is for a pool that accelfleet makes for its "
                "controllers. Give this one another key, and its own name as `cloud_name`.",
            )
