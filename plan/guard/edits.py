"""The edits between two fleets, in the file's own keys and from old to new."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from accelfleet.config.aws.cluster import AwsCapacity
from accelfleet.config.base import Spec
from accelfleet.config.cluster import Range, Taint, Timeouts
from accelfleet.config.data import digest
from accelfleet.config.file.scripts import content_digest, read_all
from accelfleet.config.fleet import FleetSpec
from accelfleet.config.gcp.settings import Purchase
from accelfleet.config.hidden import hidden_keys, hidden_values, hides, texts_in, without_passwords
from accelfleet.config.outputs import Bounds
from accelfleet.config.teams import TeamSpec
from accelfleet.kinds import names
from accelfleet.plan.plan import Edited

Files = Mapping[Path, bytes] | None
Stated = dict[str, dict[str, str]]
"""For each cluster, pool, request and team, its keys that are not at their defaults, as text."""

_TOP, _UNSET, _SET, _DIGEST, _UNREAD = "", "unset", "set", "\0", "\0unread"
_RENAMED = "renamed_from"
_POOLS = ("pools", "restricted_pools")
_DURATIONS = ("min_duration", "max_run_duration", "duration", "fallback_after")
_HEADLINE = ("kind", "machine", "gpu", "tpu", "nodes", "slices", "capacity", "quota")


class _Value(NamedTuple):
    text: str
    default: str
    hidden: bool = False
    """Only the digest of its text is kept, and neither side of an edit is shown."""


_Values = dict[str, dict[str, _Value]]


def between(old: FleetSpec, new: FleetSpec, old_files: Files, new_files: Files) -> list[Edited]:
    """The edits from one fleet to another.

    The files are each fleet's scripts as they were read. None: as they are on disk.
    """
    return _edits(_stated(_values(old, old_files)), _values(new, new_files))


def since(before: Stated, fleet: FleetSpec) -> list[Edited]:
    """The edits since an earlier fleet. `before` is what `stated` gave for an earlier fleet."""
    return _edits(before, _values(fleet, None))


def differences(before: Stated, after: Stated) -> list[Edited]:
    """The edits between two sides of which only some keys are known, and no default."""
    values = {n: {key: _Value(text, _UNSET) for key, text in after[n].items()} for n in after}
    return _edits(before, values)


def stated(fleet: FleetSpec) -> Stated:
    """A fleet's keys as text. Keep it secret: a short value can be guessed from its digest."""
    return _stated(_values(fleet, None))


def hidden_texts(fleet: FleetSpec) -> list[str]:
    """A digest of each hidden text, those within lists too."""
    values = [value for _, value in hidden_values(fleet.as_written)]
    return sorted({sealed(text) for text in texts_in(values)})


def _edits(before: Stated, after: _Values) -> list[Edited]:
    moved = _moves(before, _stated(after))
    before, found = _under_new_names(before, moved), list(renames(moved))
    renamed = {(edit.name, _RENAMED) for edit in found}
    every = dict.fromkeys([*after, *before])
    for name in every:
        short = name.removeprefix("teams/").removeprefix("tpu_requests/")
        alike = {short, f"teams/{short}", f"tpu_requests/{short}"} - {name}
        label = name if any(one in every for one in alike) else short
        if name not in after:
            found.append(Edited(name=name, text=f"{label}: removed"))
        elif name not in before:
            keys = _stated({name: after[name]})[name]
            main = [f"{k} {keys[k]}" for h in _HEADLINE for k in keys if k.partition(".")[0] == h]
            with_ = f", with {', '.join(main)}" if main else ""
            found.append(Edited(name=name, text=f"{label}: added{with_}"))
        else:
            changed = _moved(before[name], after[name])
            found += (_edit(name, label, *one) for one in changed if (name, one[0]) not in renamed)
    return found


def _moves(before: Stated, after: Stated) -> names.Names:
    was, now = (
        names.firsts_of({name: keys.get(_RENAMED) for name, keys in side.items()})
        for side in (before, after)
    )
    todays = {first: name for name, first in now.items()}
    return {name: todays[first] for name, first in was.items() if todays.get(first, name) != name}


def renames(moved: names.Names) -> Iterator[Edited]:
    """A pool that only follows its cluster has no edit of its own."""
    for was, name in moved.items():
        old, new = (one.rpartition("/")[2] for one in (was, name))
        if old != new:
            text = f"{name}: renamed from {old}"
            yield Edited(name=name, key=_RENAMED, before=old, after=new, text=text)


def _under_new_names(before: Stated, moved: names.Names) -> Stated:
    """A quota follows its pool. Of two things that would get one name, the renamed one has it."""

    def key(path: str) -> str:
        head, dot, pool = path.partition(".")
        return head + dot + names.translated(pool, moved) if head == "quota" else path

    return {
        names.translated(name, moved): {key(path): text for path, text in before[name].items()}
        for name in sorted(before, key=moved.__contains__)
    }


def _moved(was: Mapping[str, str], now: Mapping[str, _Value]) -> Iterator[tuple[str, str, str]]:
    moved = {}
    for key in dict.fromkeys([*now, *was]):
        new = now.get(key) or _Value(_UNSET, _UNSET, _may_be_hidden(key))
        old = was.get(key, new.default)
        # A release may have saved as text what is now hidden, or the other way round.
        if old == new.text or _UNREAD in (old, new.text) or sealed(old) == sealed(new.text):
            continue
        moved[key] = (sealed(old) if new.hidden else old, new.text)
    sections = {key[:at] for key in moved for at, char in enumerate(key) if char == "."}
    for key, pair in moved.items():
        # That a section is there goes without saying once one of its keys is named.
        if _SET not in pair or key not in sections:
            yield key, *pair


def _may_be_hidden(key: str) -> bool:
    """Whether its value may be hidden, for a key that the fleet no longer has, so that no field
    says.
    """
    return not hidden_keys(FleetSpec).isdisjoint(key.split("."))


def sealed(text: str) -> str:
    return text if text == _UNSET or text.startswith(_DIGEST) else _DIGEST + digest(text)[:16]


def _edit(name: str, label: str, key: str, old: str, new: str) -> Edited:
    label, _, rest = key.partition(".") if name == _TOP else (label, "", key)
    subject = f"{label}: {rest}".rstrip()
    if _DIGEST in old + new:
        what = "added" if old == _UNSET else "removed" if new == _UNSET else "changed"
        return Edited(name=name, key=key, text=f"{subject} {what}")
    return Edited(name=name, key=key, before=old, after=new, text=f"{subject} {old} → {new}")


def _stated(values: _Values) -> Stated:
    return {
        name: {key: value.text for key, value in keys.items() if value.text != value.default}
        for name, keys in values.items()
    }


def _values(fleet: FleetSpec, files: Files) -> _Values:
    fleet = fleet.as_written
    parts: dict[str, tuple[Spec, Sequence[str]]] = {
        _TOP: (fleet, ("clusters", "tpu_requests", "teams"))
    }
    for name, cluster in fleet.clusters.items():
        parts[name] = (cluster, _POOLS)
        for section in _POOLS:
            parts |= {f"{name}/{k}": (p, ()) for k, p in getattr(cluster, section, {}).items()}
    parts |= {f"tpu_requests/{name}": (one, ()) for name, one in fleet.tpu_requests.items()}
    parts |= {f"teams/{name}": (one, ()) for name, one in fleet.teams.items()}
    return {name: dict(_fields(spec, (), files, apart)) for name, (spec, apart) in parts.items()}


def _fields(
    spec: Spec, path: tuple[str, ...], files: Files, apart: Sequence[str] = ()
) -> Iterator[tuple[str, _Value]]:
    for key, field in type(spec).model_fields.items():
        if key in apart:
            continue
        value, here = getattr(spec, key), (*path, key)
        required = field.is_required() or key == "kind"
        default = None if required else field.get_default(call_default_factory=True)
        if isinstance(spec, TeamSpec) and key == "borrow":
            default = spec.model_copy(update={"borrow": None}).borrow_percent
            value, default = f"{spec.borrow_percent}%", f"{default}%"
        elif isinstance(spec, Timeouts) or key in _DURATIONS:
            value, default = (n and timedelta(seconds=n) for n in (value, default))
        elif isinstance(value, Path):
            value = _content(spec, value, files)
        yield from _leaves(value, default, here, files, hides(type(spec), key))


def _leaves(
    value: Any, default: Any, path: tuple[str, ...], files: Files, hidden: bool
) -> Iterator[tuple[str, _Value]]:
    if isinstance(value, Spec) and not isinstance(value, Range | Purchase | AwsCapacity):
        if default is None:
            yield ".".join(path), _Value(_SET, _UNSET)
        yield from _fields(value, path, files)
    elif isinstance(value, dict) and (value or default == {}):
        for key, item in value.items():
            item = "null" if item is None else item
            yield from _leaves(item, None, (*path, str(key)), files, hidden)
    else:
        text, usual = text_of(value), text_of(default)
        # A list is one value, whatever its parts hold. An address may carry a password.
        hidden |= isinstance(value, Spec | list | tuple) and any(hidden_values(value))
        if hidden := hidden or without_passwords(text) != text:
            text = _DIGEST + digest(text)[:16] if value is not None else text
            usual = sealed(usual)
        yield ".".join(path), _Value(text, usual, hidden)


def _content(spec: Spec, root: Path, files: Files) -> str:
    """A digest of a script or a chart.

    Scripts and charts count by what they hold, since their place differs between checkouts.
    """
    with suppress(OSError):
        if files is None:
            files = read_all(root, spec.local_files())
        if own := {path: data for path, data in files.items() if path.is_relative_to(root)}:
            return _DIGEST + content_digest(root, own)[:16]
    return _UNREAD


def text_of(value: Any) -> str:
    """A value as a fleet file would write it."""
    match value:
        case None:
            return _UNSET
        case bool():
            return str(value).lower()
        case int() | float():
            return f"{value:.15g}" if abs(value) < 10**15 else str(value)
        case Range() | Bounds():
            fixed = value.min == value.max
            start = {"start": value.start} if isinstance(value, Range) and value.start else {}
            return (
                str(value.min) if fixed else text_of({"min": value.min, "max": value.max} | start)
            )
        case AwsCapacity():
            return text_of({value.mode: value.reserved} if value.reserved else value.mode)
        case Purchase():
            return text_of({value.mode: value.reservation} if value.reservation else value.mode)
        case Taint():
            return f"{value.key}{'=' * bool(value.value)}{value.value}:{value.effect}"
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            parts = (*divmod(minutes // 60, 24), minutes % 60, seconds)
            return "".join(f"{n}{unit}" for n, unit in zip(parts, "dhms", strict=True) if n)
        case Spec():
            return text_of(value.model_dump(exclude_defaults=True))
        case dict():
            return "{" + ", ".join(f"{key}: {text_of(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(text_of, value))}]"
    return str(value) or '""'
