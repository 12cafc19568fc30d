"""The containers by which a job's pods start together, and tell a lost peer from a failed one.

A sidecar runs `roll_call.py`, and an init container holds the program back until that lets it go.
Both use the job's own image, so a pod is there only once its node has the image. The kubelet
signals a sidecar after the program has ended, and reports the pod after the sidecar has. Only the
program's status decides whether the pod failed, but a pod failure policy can match the sidecar's.
"""

from copy import deepcopy
from importlib.resources import files

from accelfleet.config.data import Json
from accelfleet.jobs import rendezvous
from accelfleet.jobs.job import Job
from accelfleet.jobs.volumes import SHARED_MEMORY

REJOIN_SECONDS = 35 * 60
"""How long a restarted pod waits for its peers' programs to miss it. Gloo takes 30 minutes."""
_SIDECAR, _LOST = "peers", 75
_SIZE = {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "64Mi"}}
"""With requests of its own, a pod would not fit its slots, or the program would get less."""
_NOTES = f"{SHARED_MEMORY.paths[0]}/.peers"
# With no Python, or once the script has crashed, the pod neither waits nor is excused.
_START = f"""\
python=`command -v python3 || command -v python`
mkdir -m 777 {_NOTES} && [ -x "$python" ] && exec "$python" -ISuc "$0" {_NOTES}
: >{_NOTES}/go
trap 'exit 0' TERM; while :; do sleep 1; done
"""
_HOLD = f"trap 'exit 1' TERM; until [ -e {_NOTES}/go ]; do sleep 1; done"


def gathered(job: Job) -> bool:
    """Whether the job has these containers."""
    return job.pods > 1 and job.wish.wait


def containers(job: Job, env: dict[str, Json]) -> list[Json]:
    """The init containers. `env` says which pod this is, and where the first two are."""

    def step(name: str, *script: str, **more: object) -> Json:
        return {
            "name": name,
            "image": job.image,
            **more,
            "resources": deepcopy(_SIZE),
            "volumeMounts": [{"name": SHARED_MEMORY.name, "mountPath": SHARED_MEMORY.paths[0]}],
            "command": ["sh", "-c", *script],
        }

    script = files("accelfleet.jobs").joinpath("roll_call.py").read_text("utf-8")
    values = {
        "PODS": job.pods,
        "WAIT_SECONDS": rendezvous.patience(job),
        "REJOIN_SECONDS": REJOIN_SECONDS,
        "LOST": _LOST,
    }
    env = env | {name: {"value": str(value)} for name, value in values.items()}
    variables = [{"name": name, **source} for name, source in env.items()]
    return [
        step(_SIDECAR, _START, script, restartPolicy="Always", env=variables),
        step("wait-for-peers", _HOLD),
    ]


def on_stop() -> Json:
    """The program's `lifecycle`. The hook runs if Kubernetes stops it, and not if it exits."""
    return {"preStop": {"exec": {"command": ["sh", "-c", f": >{_NOTES}/stopped"]}}}


def excused() -> Json:
    """What a pod failure policy matches in a pod whose peer was lost."""
    return {"onExitCodes": {"containerName": _SIDECAR, "operator": "In", "values": [_LOST]}}
