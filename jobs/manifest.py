"""A job as Kubernetes objects."""

import copy
import re
from collections.abc import Collection
from dataclasses import asdict

import yaml

from accelfleet.config.data import Json
from accelfleet.jobs import peers, rendezvous
from accelfleet.jobs.job import Job, Nics
from accelfleet.jobs.volumes import Volume

_POD_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_SLICE_INDEX = "metadata.labels['jobset.sigs.k8s.io/job-index']"
_OWN_SLICE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
_MAX_EXEC_TIME = "kueue.x-k8s.io/max-exec-time-seconds"
# Autoscalers would otherwise stop a running job to empty a half-used node.
_STAY = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]
"""Kubernetes marks a pod that it ends for a drain, a preemption or the loss of its node."""
# GKE adds a sidecar for buckets. With requests of its own, it would not fit beside a full node.
_BUCKETS = {"gke-gcsfuse/volumes": "true"} | {
    f"gke-gcsfuse/{resource}-{kind}": "0"
    for resource in ("cpu", "memory")
    for kind in ("request", "limit")
}


def manifests(job: Job) -> list[Json]:
    """A Job or a JobSet, and then what its pods need."""
    objects = [_jobset(job)] if job.jobset else _job(job)
    return objects + ([_nic_claim(job, job.nics)] if job.nics else [])


def as_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)


def _object(job: Job, api_version: str, kind: str, spec: Json, **more: dict[str, str]) -> Json:
    fields = {"name": job.name, "namespace": job.namespace, **copy.deepcopy(more)}
    fields["labels"] = more.get("labels", {}) | job.tags
    metadata = {key: value for key, value in fields.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _held(job: Job) -> Json:
    """What keeps a job suspended. Kueue lifts this once the job has its quota."""
    return {"suspend": True} if job.labels else {}


def _labels(job: Job) -> dict[str, str]:
    """A Job's or a JobSet's own. Kueue adds up the time of all its runs against the limit."""
    limited = job.labels and job.time_limit
    return job.labels | ({_MAX_EXEC_TIME: str(job.time_limit)} if limited else {})


def _deadline(job: Job) -> Json:
    """The limit on one run. It does not count while the Job is suspended, and needs no Kueue."""
    return {"activeDeadlineSeconds": job.time_limit} if job.time_limit else {}


def _kept(job: Job) -> Json:
    return {"ttlSecondsAfterFinished": job.keep_seconds} if job.keep_seconds else {}


def _pinned(job: Job) -> Json:
    """A term takes only one name, and a node needs to match only one term."""
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        for name in job.on_nodes
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required} if terms else {}


def _gang(pods: int) -> Json:
    return {"completionMode": "Indexed", "completions": pods, "parallelism": pods}


def _on_disruption(job: Job, action: str) -> Json:
    """What to do with a pod that was disrupted, or that failed after a peer was."""
    causes: list[Json] = [{"onPodConditions": copy.deepcopy(_DISRUPTED)}]
    causes += [peers.excused()] if peers.gathered(job) else []
    return {"podFailurePolicy": {"rules": [{"action": action} | cause for cause in causes]}}


def _job(job: Job) -> list[Json]:
    """The objects of a plain Job.

    Pod N of several is reachable as NAME-N.NAME, even before it is ready.
    """
    template = _template(job, job.name)
    start = _held(job) | _deadline(job) | _kept(job) | _on_disruption(job, "Ignore")
    if job.pods == 1:
        spec = start | {"backoffLimit": job.restarts, "template": template}
        return [_object(job, "batch/v1", "Job", spec, labels=_labels(job))]
    template["spec"]["subdomain"] = job.name
    retries = {
        "backoffLimitPerIndex": job.restarts,
        "maxFailedIndexes": 0,
        "podReplacementPolicy": "Failed",
    }
    spec = start | _gang(job.pods) | (retries if job.restarts else {"backoffLimit": 0})
    headless = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"batch.kubernetes.io/job-name": job.name},
    }
    return [
        _object(job, "batch/v1", "Job", spec | {"template": template}, labels=_labels(job)),
        _object(job, "v1", "Service", headless),
    ]


def _jobset(job: Job) -> Json:
    """One failed pod fails its Job, and JobSet then makes every Job again. It makes the Service.

    A disrupted pod fails its Job for a reason of its own, and that restart is not counted.
    """
    part, replicas = ("slice", job.slices) if job.slices else ("main", 1)
    template = _template(job, f"{job.name}-{part}-0")
    each = _gang(job.pods // replicas) | _deadline(job) | _on_disruption(job, "FailJob")
    each |= {"backoffLimit": 0, "template": template}
    uncounted = {
        "name": "disrupted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    late = {"name": "late", "action": "FailJobSet", "onJobFailureReasons": ["DeadlineExceeded"]}
    rules = ([late] if job.time_limit else []) + ([] if job.deadline_only else [uncounted])
    spec = _held(job) | {"failurePolicy": {"maxRestarts": job.restarts, "rules": rules}}
    spec |= _kept(job)
    spec["replicatedJobs"] = [{"name": part, "replicas": replicas, "template": {"spec": each}}]
    more = {"labels": _labels(job), "annotations": _OWN_SLICE if job.slices else {}}
    return _object(job, "jobset.x-k8s.io/v1alpha2", "JobSet", spec, **more)


def _nic_claim(job: Job, nics: Nics) -> Json:
    """The claim on a node's network cards.

    Kueue refuses a claim on all of a node's devices, so this counts them.
    """
    exactly = {
        "deviceClassName": nics.device_class,
        "allocationMode": "ExactCount",
        "count": nics.count,
    }
    spec = {"spec": {"devices": {"requests": [{"name": nics.name, "exactly": exactly}]}}}
    return _object(job, "resource.k8s.io/v1", "ResourceClaimTemplate", spec)


def _template(job: Job, first_job: str) -> Json:
    hosts = [f"{first_job}-{index}.{job.name}" for index in range(2)]
    steps = [_opener(job, one) for one in job.volumes if one.roots_own]
    steps += peers.containers(job, _whereabouts(job, hosts)) if peers.gathered(job) else []
    claims = job.nics and [{"name": job.nics.name, "resourceClaimTemplateName": job.name}]
    spec = {
        "restartPolicy": "Never",
        "serviceAccountName": job.service_account,
        "hostNetwork": job.host_network,
        "dnsPolicy": job.host_network and "ClusterFirstWithHostNet",
        "nodeSelector": job.pool.node_selector,
        "affinity": _pinned(job),
        "priorityClassName": job.priority_class,
        "tolerations": job.pool.tolerations,
        "resourceClaims": claims,
        "containers": [_container(job, hosts[0])],
        "volumes": [{"name": volume.name, **volume.source} for volume in job.volumes],
        "initContainers": steps,
    }
    buckets = _BUCKETS if any(volume.bucket for volume in job.volumes) else {}
    # HyperPod refuses a pod that does not name its queue itself.
    annotations = _STAY | job.pod_annotations | buckets
    metadata = {"labels": job.labels | job.tags, "annotations": annotations}
    stated = {key: value for key, value in spec.items() if value or key == "tolerations"}
    return copy.deepcopy({"metadata": metadata, "spec": stated})


def _container(job: Job, first_host: str) -> Json:
    assert job.slot_class.resources
    env = _environment(job, first_host)
    claims = {"claims": [{"name": job.nics.name}]} if job.nics else {}
    container = {
        "name": "main",
        "image": job.image,
        "command": [_command_word(word, env) for word in job.command],
        "env": [{"name": name, **source} for name, source in env.items()],
        "resources": asdict(job.slot_class.resources) | claims,
        "lifecycle": peers.gathered(job) and peers.on_stop(),
        "volumeMounts": [
            {"name": volume.name, "mountPath": path}
            | ({"readOnly": True} if volume.read_only else {})
            for volume in job.volumes
            for path in volume.paths
        ],
    }
    return {key: value for key, value in container.items() if value}


def _opener(job: Job, volume: Volume) -> Json:
    """A step that lets any user write to the top of a new file system, as to /tmp.

    It leaves alone one whose owner or mode somebody has set.
    """
    script = '[ "$(stat -c %u:%a /top)" != 0:755 ] || chmod 1777 /top || true'
    size = {"cpu": "10m", "memory": "64Mi"}  # With limits, so that the pod stays Guaranteed.
    return {
        "name": f"open-{volume.name}",
        "image": job.image,
        "command": ["sh", "-c", script],
        "securityContext": {"runAsUser": 0},
        "resources": {"requests": size, "limits": dict(size)},
        "volumeMounts": [{"name": volume.name, "mountPath": "/top"}],
    }


def _whereabouts(job: Job, hosts: list[str]) -> dict[str, Json]:
    fields = {"POD_IP": "status.podIP", "INDEX": _POD_INDEX}
    fields |= {"SLICE": _SLICE_INDEX} if job.slices > 1 else {}
    return {"FIRST_TWO": {"value": " ".join(hosts)}} | _from_fields(fields)


def _from_fields(paths: dict[str, str]) -> dict[str, Json]:
    return {name: {"valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in paths.items()}


def _environment(job: Job, first_host: str) -> dict[str, Json]:
    """The user's variables outrank ours."""
    values = rendezvous.variables(job, first_host)
    if job.gpu_driver:
        values["LD_LIBRARY_PATH"] = job.gpu_driver
    fields = dict.fromkeys(rendezvous.ranks(job), _POD_INDEX)
    if job.slices > 1:
        fields["MEGASCALE_SLICE_ID"] = _SLICE_INDEX
    if job.node_variable:
        fields[job.node_variable] = "spec.nodeName"
    env: dict[str, Json] = {name: {"value": value} for name, value in values.items()}
    env |= _from_fields(fields)
    for name, value in job.wish.variables().items():
        env[name] = {"value": value.replace("$", "$$") if re.search(r"\$[$(]", value) else value}
    for name, (secret, key) in job.wish.secrets().items():
        env[name] = {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
    return env


def _command_word(word: str, variables: Collection[str]) -> str:
    """Escape one word of a command.

    Kubernetes reads `$$` as one dollar, and `$(NAME)` as a variable that the pod has.

    The pod's index is left for it to fill in, as a command with no shell has no other way to it.
    """
    if "$$" not in word and not any(f"$({name})" in word for name in variables):
        return word
    return re.sub(r"\$(?!\(JOB_COMPLETION_INDEX\))", "$$", word)


class _Dumper(yaml.SafeDumper):
    """Also quotes what PyYAML reads as text but kubectl does not, such as `n` and `1e-4`."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        """A script is printed line by line."""
        lines = re.fullmatch(r"(?:[!-~][ -~]*\n)(?:[ -~]*\n)*[ -~]+\n", value)
        return super().represent_scalar(tag, value, "|" if lines else style)


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"(?:[yYnN]|[-+]?[\d._]+(?:[eE][-+]?[\d_]+)?|[-+]?0_*[bBoOxX][\w+-]+)$"),
    list("yYnN+-.0123456789"),
)
