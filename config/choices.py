"""The keys by which a pool or TPU request falls back to other choices, and by which it expires."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails

from accelfleet.catalog.machine import nearest
from accelfleet.config.base import Problem, Seconds, Spec, detail, refuse, shown
from accelfleet.config.data import Json, at, digest
from accelfleet.config.money import price_outlived

PATIENCE = 20 * 60
_ZONES = ("zone", "zones", "subnet")
_HARDWARE = ("machine", "gpu", "gpus_per_node", "tpu", "topology")
_PLACING = (*_ZONES, *_HARDWARE, "other_machines", "capacity")
"""These say where the stock comes from."""
_SHAPING = """nodes slices min_nodes like hardware efa placement_group disk_gib runtime network
    data_disks min_duration max_run_duration""".split()  # noqa: SIM905
_NAMING_HARDWARE = (*_HARDWARE, "hardware", "like", "other_machines")
_DISPLACES = {
    **dict.fromkeys(_ZONES, _ZONES),
    **dict.fromkeys(("machine", "gpu", "tpu"), _NAMING_HARDWARE),
}
"""The keys of the pool that a fallback does not inherit, once it has a key of its own."""


def now() -> datetime:
    return datetime.now(UTC)


def _instant(value: Any) -> datetime:
    time = value if isinstance(value, datetime) else None
    with suppress(ValueError):
        time = time or datetime.fromisoformat(re.sub(r" ?(z|UTC)$", "Z", str(value)))
    if time and time.tzinfo and 2000 <= time.year < 3000:
        return time.astimezone(UTC).replace(microsecond=0)
    if time and not time.tzinfo:
        raise ValueError(
            f"{value} has no offset, so it could be in any time zone. Write it as in "
            f"{time:%Y-%m-%dT%H:%M:%S}Z for UTC, or end it with one such as -08:00."
        )
    raise ValueError(f"{shown(value)} is not a time. Write it as in 2027-01-25T09:00:00Z.")


Instant = Annotated[datetime, BeforeValidator(_instant)]


class Obtainable(Spec):
    """A pool or TPU request."""

    SHOWN = "fallbacks"

    OVERRIDDEN_BY: ClassVar[Mapping[str, str]] = {}
    """For a key, the paths in `overrides` that take its place."""

    fallbacks: Annotated[list[dict[str, Any]], Field(max_length=20)] = []
    """What `up` tries next if this is sold out, in order."""
    fallback_after: Seconds | None = None
    """How long to wait for word of a choice's stock. Default: 20m."""
    expires: Instant | None = None
    """When its nodes go, with an offset, as in `2027-01-25T09:00:00Z`."""

    _choices: tuple[Self, ...] = PrivateAttr(())
    _emptied: bool = PrivateAttr(False)

    @property
    def choices(self) -> tuple[Self, ...]:
        """Itself as written, and then under each fallback. None of these has `fallbacks`."""
        return self._choices if self.fallbacks else (self,)

    @property
    def emptied(self) -> bool:
        """Whether it has no nodes because it has expired, or no choice has stock."""
        return self._emptied

    @property
    def is_fixed(self) -> bool:
        return True

    def no_nodes(self) -> Json:
        """The keys that take away its nodes."""
        return {}

    def as_emptied(self) -> Self:
        empty = self.model_copy(update=self.no_nodes())
        empty._emptied = True
        return empty

    @classmethod
    def choice_keys(cls) -> list[str]:
        """Those that a fallback can have."""
        return [key for key in (*_PLACING, *_SHAPING, "price") if key in cls.model_fields]

    def fingerprints(self) -> tuple[str, str]:
        """What tells a choice from the others: of all that a fallback sets, and of its place."""
        keys = self.model_dump(
            mode="json", include=set(self.choice_keys()) - {"price"}, exclude_defaults=True
        )
        return digest(keys)[:16], digest({key: keys.get(key) for key in _PLACING})[:16]

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.fallbacks and not self.is_fixed:
            yield Problem(
                ("fallbacks",),
                "Only a pool of a fixed size can fall back, since an autoscaled one asks for stock "
                "when a job comes. Fix its size, or add a pool for each choice.",
            )

    def warnings(self) -> Iterator[Problem]:
        yield from super().warnings()
        if self.expires and self.expires <= now():
            message = "This time has passed, so it has no nodes. Put it off, or remove the entry."
            yield Problem(("expires",), message)
        if self.fallback_after and not self.fallbacks:
            yield Problem(("fallback_after",), "This does nothing without `fallbacks`. Remove it.")

    @model_validator(mode="wrap")
    @classmethod
    def _with_choices(cls, data: Any, checked: Callable[[Any], Self], info: ValidationInfo) -> Self:
        spec = checked(data)
        if not (spec.fallbacks and isinstance(data, dict)):
            return spec
        refuse(_key_problems(spec))
        written = {key: value for key, value in data.items() if "fallback" not in key}
        choices, errors = [], list[InitErrorDetails]()
        for index, over in enumerate([{}, *spec.fallbacks], -1):
            try:
                choices.append(cls.model_validate(_laid(written, over), context=info.context))
            except ValidationError as error:
                errors += (_at_fallback(one, index, over) for one in error.errors())
        if errors:
            raise ValidationError.from_exception_data("Spec", errors)
        spec._choices = tuple(choices)
        refuse(_choice_problems(spec))
        return spec


def _laid(written: Json, over: Json) -> Json:
    """The keys of a choice. A null removes a key, and a `price` is only for what it was given."""
    gone = {other for key in over if over[key] for other in _DISPLACES.get(key, ())}
    if over.get("gpus_per_node") and "gpu" in written:
        gone.add("machine")
    if over.get("gpu"):
        gone.discard("gpus_per_node")
    merged = {key: value for key, value in written.items() if key not in gone} | over
    if "price" not in over and price_outlived(written, merged):
        del merged["price"]
    return {key: value for key, value in merged.items() if value is not None}


def in_fallback(problem: Problem, index: int, over: Json) -> Problem:
    """A choice's problem, at its fallback. `problem.path` starts from the choice's keys."""
    if problem.path and problem.path[0] in over:
        return problem.under("fallbacks", index)
    blamed = f", `{'.'.join(map(str, problem.path))}` is" if problem.path else ", something is"
    return Problem(("fallbacks", index), f"With this choice{blamed} at fault. {problem.message}")


def _at_fallback(error: ErrorDetails, index: int, over: Json) -> InitErrorDetails:
    if error["type"] == "problem":
        return detail(in_fallback(Problem(error["loc"], error["msg"]), index, over))
    return InitErrorDetails(
        type=error["type"],
        loc=("fallbacks", index, *error["loc"]),
        input=error["input"],
        ctx=error.get("ctx", {}),
    )


def _key_problems(spec: Obtainable) -> Iterator[Problem]:
    known, overrides = spec.choice_keys(), getattr(spec, "overrides", {})
    for index, over in enumerate(spec.fallbacks):
        for key in over:
            path = ("fallbacks", index, key)
            taken = [p for p in spec.OVERRIDDEN_BY.get(key, "").split() if at(overrides, p)]
            if key not in known:
                hint = nearest(key[:100], known)
                if key in type(spec).model_fields:
                    hint = "It is the same for every choice, so give it beside `fallbacks`."
                yield Problem(path, f"A fallback takes no {shown(key)}. {hint}")
            elif taken:
                message = f"`overrides.{taken[0]}` takes the place of this key. Remove one of them."
                yield Problem(path, message)


def _choice_problems(spec: Obtainable) -> Iterator[Problem]:
    """The choices that are valid pools, and yet could never get what the others cannot."""
    marks = [choice.fingerprints()[0] for choice in spec.choices]
    written = spec.choices[0]
    for index, choice in enumerate(spec.choices[1:]):
        path, bought = ("fallbacks", index), vars(choice)["capacity"]
        moved = [k for k in (*_ZONES, *_HARDWARE) if vars(choice).get(k) != vars(written).get(k)]
        if (first := marks.index(marks[index + 1])) <= index:
            other = f"fallback {first}" if first else "the keys beside `fallbacks`"
            message = f"This asks for the same as {other}. Give it another zone, machine or size."
            yield Problem(path, message)
        elif not choice.is_fixed:
            yield Problem(path, "A choice has a fixed size. Give it a number.")
        elif moved and bought.reserved and bought == vars(written)["capacity"]:
            yield Problem(
                path,
                f"This changes `{moved[0]}`, and keeps a reservation that is for one machine in "
                "one zone. Give it a `capacity` of its own, such as on-demand.",
            )
