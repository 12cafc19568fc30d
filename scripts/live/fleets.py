"""The smallest fleet of each kind, at its first size and grown by one node."""

from dataclasses import dataclass

from accelfleet.config.data import Json

AWS_KINDS, GOOGLE_KINDS = ("eks", "hyperpod", "hyperpod-slurm"), ("gke", "tpu")
POOL, TEAM = "main/gpu", "demo"
_MACHINES = {
    "eks": "g4dn.xlarge",
    "hyperpod": "ml.g5.xlarge",
    "hyperpod-slurm": "ml.g5.xlarge",
    "gke": "g2-standard-4",
}


@dataclass(frozen=True)
class Place:
    region: str
    project: str
    zone: str
    tpu_zone: str


def fleet(kind: str, name: str, place: Place, size: int) -> Json:
    if kind == "tpu":
        chip = {"tpu": "v5e-1", "capacity": "spot", "valid_until": "1h"}
        return {
            "name": name,
            "gcp": {"project": place.project, "zone": place.tpu_zone},
            "tpu_requests": {f"chip{n + 1}": dict(chip) for n in range(size)},
        }
    cluster: Json = {"kind": kind, "pools": {"gpu": {"machine": _MACHINES[kind], "nodes": size}}}
    top: Json = {"name": name, "aws": {"region": place.region}}
    if kind == "gke":
        top = {"name": name, "gcp": {"project": place.project, "zone": place.zone}}
        cluster["buckets"] = {"force_destroy": True}
    if kind == "hyperpod-slurm":
        cluster["pools"]["head"] = {"machine": "ml.m5.xlarge", "nodes": 1, "role": "controller"}
        return top | {"clusters": {"main": cluster}}
    return top | {"clusters": {"main": cluster}, "teams": {TEAM: {"quota": {POOL: 1}}}}


def shrunk(kind: str) -> str:
    """What a return to the first size gives up."""
    return "tpu_requests/chip2" if kind == "tpu" else POOL
