"""Keys that people bring from other tools, and what a fleet file calls them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from accelfleet.catalog import accelerators, tpu

_SIZE = "Write the size as `nodes: 4`, or as `nodes: {min: 0, max: 4}` to autoscale."
_OTHER_NAMES = (
    # The keys in lower case with no separators, our key, and the advice if it is not "Use KEY".
    ("(instance|node)?count|num(nodes|instances)|size|replicas|instances", "nodes", None),
    ("desired(capacity|size|count)?", "nodes", None),
    ("(min|max)(size|count|nodes|nodecount)?|autoscal(e|ing)", "nodes", _SIZE),
    ("(instance|machine|node)(type)?|instancetypes|type", "machine", None),
    ("accelerator(type)?|tputype|type", "tpu", None),
    ("runtimeversion", "runtime", None),
    ("az|availabilityzones?|location", "zone", None),
    ("disk|(disk|volume)size(gi?b)?", "disk_gib", "Use `disk_gib`, with a number."),
    ("diskgi?b|(disk|volume)size(gi?b)?", "disk", "Write it as in `disk: {size_gib: 300}`."),
    ("capacitytype|provisioningmodel", "capacity", None),
)
_PURCHASES = {
    "spot": ("spot", "spot"),
    "preemptible": ("spot", "spot"),
    "ondemand": ("on-demand", "on-demand"),
    "reservation": ("reservation", "{reservation: ID}"),
    "capacityblock": ("capacity_block", "{capacity_block: ID}"),
    "trainingplan": ("training_plan", "{training_plan: ARN}"),
}
_ON_GOOGLE = ("on-demand", "spot", "reservation")


@dataclass(frozen=True)
class Hint:
    advice: str
    stands_for: str | None = None
    """The key that was meant, which is then not reported as missing too."""


def hint_for(
    key: str, value: object, keys: Collection[str], modes: Collection[str], kind: str | None
) -> Hint | None:
    """Advice for an unknown `key` among `keys`.

    `modes` are the ways to buy it, if it is an AWS pool.
    """
    word = re.sub("[_-]", "", key.lower())
    if word in (known.replace("_", "") for known in keys):
        return None  # Only its spelling is wrong.
    if word in _PURCHASES and "capacity" in keys:
        ways = dict(way for way in _PURCHASES.values() if way[0] in (modes or _ON_GOOGLE))
        if written := ways.get(_PURCHASES[word][0]):
            return Hint(f"Write `capacity: {written}`.")
        return Hint(f"Set `capacity` to one of: {', '.join(ways.values())}.")
    if word == "region" and kind == "gke" and "zone" in keys:
        return Hint("Give a `zone`, as in us-central1-a. A GKE cluster is in its zone's region.")
    if modes and re.fullmatch("gpus?|gputype|accelerator(type)?", word):
        example = _machine_with(str(value).lower(), on_hyperpod=kind != "eks")
        return Hint(f"On AWS the machine decides this. Use `machine`, as in {example}.", "machine")
    counts = re.fullmatch("gpus|gpucount|numgpus|accelerator(s|count)", word)
    if "gpus_per_node" in keys and counts and str(value).isdecimal():
        return Hint("Use `gpus_per_node`.", "gpus_per_node")
    if "gpu" in keys and re.fullmatch("gpus|gputype|accelerator(s|type)?", word):
        ours = _key_on_google(str(value)) or "gpu"
        return Hint(f"Use `{ours}`.", ours)
    is_size = isinstance(value, dict) or str(value).isdecimal()
    if word == "node" and is_size and "nodes" in keys:
        return Hint("Use `nodes`.", "nodes")
    for pattern, ours, advice in _OTHER_NAMES:
        if ours in keys and re.fullmatch(pattern, word):
            if ours == "nodes" and "machine" not in keys:
                return Hint("Use `slices` for more than one slice.") if "slices" in keys else None
            return Hint(advice or f"Use `{ours}`.", ours)
    return None


def misplaced(key: str, value: str, kind: str) -> str | None:
    """Advice for an accelerator under the wrong one of a pool's `machine`, `gpu` and `tpu`."""
    ours = _key_on_google(value)
    if kind == "gke":
        is_one = f"{value!r} is a {str(ours).upper()}. Write `{ours}: {value}` in place of `{key}`."
        return is_one if ours and ours != key else None
    if ours == "tpu":
        return f"{value!r} is a TPU, which only Google sells. Use a cluster of kind gke."
    machines = [] if "." in value else accelerators.on_aws(value)
    names = [each.name if kind == "eks" else accelerators.on_hyperpod(each) for each in machines]
    if sold := ", ".join(filter(None, names)):
        return f"{value!r} is an accelerator, not a machine. These machines have it: {sold}."
    return None


def _key_on_google(accelerator: str) -> str | None:
    name = accelerators.spelt(accelerator[:100])
    if name.partition("-")[0] in tpu.NAMES:
        return "tpu"
    machines = accelerators.on_google(name)
    return "gpu" if machines and machines[0].name != name else None


def _machine_with(accelerator: str, on_hyperpod: bool) -> str:
    machines = accelerators.on_aws(accelerator[:100])
    names = (accelerators.on_hyperpod(each) if on_hyperpod else each.name for each in machines)
    return next(filter(None, names), "ml.p5.48xlarge" if on_hyperpod else "p5.48xlarge")
