"""What keeps a team's pods from their nodes, as a ValidatingAdmissionPolicy.

The rules are those of Pod Security's `baseline`, and a few that keep teams from each other. The
label of that level would refuse the NCCL plugin's host paths, and HyperPod owns its namespaces.
"""

import json
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi_kubernetes.admissionregistration import v1

from accelfleet.config.data import Json
from accelfleet.config.kueue import policy_name
from accelfleet.config.teams import NCCL_HOST_PATHS, Pools

_CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID IPC_LOCK KILL MKNOD NET_BIND_SERVICE SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT
""".split()  # noqa: SIM905
"""Those of `baseline`, and IPC_LOCK, with which RDMA and EFA pin memory."""
_SYSCTLS = """
    kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports
    net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout
    net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time
    net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem
""".split()  # noqa: SIM905
_VOLUMES = """
    configMap csi downwardAPI emptyDir ephemeral hostPath image nfs persistentVolumeClaim
    projected secret
""".split()  # noqa: SIM905
"""The others have the node attach any disk that it can, or run a program."""
_SELINUX = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"]
_HOOKS = ["livenessProbe", "readinessProbe", "startupProbe"]
_HOOKS += ["lifecycle.?postStart", "lifecycle.?preStop"]
_CRITICAL = 1_000_000_000
"""The priority from which a pod counts as part of the cluster."""
_WAY_THROUGH = "If the team needs that, set `trusted: true` on it in the fleet file."

# A job is checked as well as its pods, or it would hold its quota and never start.
_MATCHED = [
    ("", ["pods", "pods/ephemeralcontainers", "services"], ["CREATE", "UPDATE"]),
    ("", ["secrets"], ["CREATE"]),
    ("apps", ["deployments", "statefulsets"], ["CREATE"]),
    ("batch", ["cronjobs", "jobs"], ["CREATE"]),
    ("jobset.x-k8s.io", ["jobsets"], ["CREATE"]),
]
_TEMPLATES = """
    variables.kind == 'Pod' ? [variables.it] :
    variables.kind in ['Secret', 'Service'] ? [] :
    variables.kind == 'CronJob' ? [variables.it.spec.jobTemplate.spec.template] :
    variables.kind == 'JobSet' ?
        variables.it.spec.?replicatedJobs.orValue([]).map(j, j.template.spec.template) :
    [variables.it.spec.template]
"""
_CONTAINERS = """
    p.spec.containers + p.spec.?initContainers.orValue([]) + p.spec.?ephemeralContainers.orValue([])
"""
# A pod from before the policy runs on, and can be labelled and ended. It gets no new program.
_STARTS_SOMETHING = " || ".join(
    [
        "request.operation == 'CREATE' || request.kind.kind != 'Pod'",
        *(
            f"dyn(object).spec.?{key}.orValue([]).map(c, c.image) != "
            f"dyn(oldObject).spec.?{key}.orValue([]).map(c, c.image)"
            for key in ("containers", "initContainers", "ephemeralContainers")
        ),
    ]
)


def _pods(test: str) -> str:
    return f"variables.pods.all(p, {test})"


def _containers(test: str) -> str:
    return f"variables.containers.all(own, own.all(c, {test}))"


def _contexts(test: str) -> str:
    """The security context of each pod, and of each container."""
    on_pods = _pods(f"!has(p.spec.securityContext) || [p.spec.securityContext].all(s, {test})")
    own = _containers(f"!has(c.securityContext) || [c.securityContext].all(s, {test})")
    return f"{on_pods} && {own}"


def _rules(host_paths: Sequence[str]) -> dict[str, str]:
    """The expression that must hold for each thing that is refused."""
    but = f", other than {' and '.join(host_paths)} with `readOnly: true`" if host_paths else ""
    return {
        "run a privileged container": _contexts(
            "!s.?privileged.orValue(false) && !s.?windowsOptions.?hostProcess.orValue(false)"
        ),
        f"add a capability other than {', '.join(_CAPABILITIES)}": _contexts(
            f"s.?capabilities.?add.orValue([]).all(one, one in {json.dumps(_CAPABILITIES)})"
        ),
        "share the host's processes or IPC": _pods(
            "!p.spec.?hostPID.orValue(false) && !p.spec.?hostIPC.orValue(false)"
        ),
        "use the host's network, where the node's credentials are": _pods(
            "!p.spec.?hostNetwork.orValue(false)"
        ),
        "take a port of the host": _containers(
            "c.?ports.orValue([]).all(one, one.?hostPort.orValue(0) == 0)"
        ),
        f"mount a host path{but}": _pods(
            f"""p.spec.?volumes.orValue([]).all(v, !has(v.hostPath) || (
                v.hostPath.path in {json.dumps(list(host_paths))} && ({_CONTAINERS}).all(c,
                    c.?volumeMounts.orValue([]).all(m,
                        m.name != v.name || m.?readOnly.orValue(false)))))"""
        ),
        "have the node attach a volume that is not a claim": _pods(
            f"""p.spec.?volumes.orValue([]).all(v,
                v.all(key, key == 'name' || key in {json.dumps(_VOLUMES)}))"""
        ),
        "loosen seccomp, AppArmor, SELinux or the masks on /proc": _contexts(
            f"""s.?seccompProfile.?type.orValue('') != 'Unconfined' &&
                s.?appArmorProfile.?type.orValue('') != 'Unconfined' &&
                s.?procMount.orValue('Default') == 'Default' &&
                s.?seLinuxOptions.?type.orValue('') in {json.dumps(_SELINUX)} &&
                s.?seLinuxOptions.?user.orValue('') == '' &&
                s.?seLinuxOptions.?role.orValue('') == ''"""
        ),
        "turn AppArmor off": _pods(
            """p.?metadata.?annotations.orValue({}).all(key,
                !key.startsWith('container.apparmor.security.beta.kubernetes.io/') ||
                p.metadata.annotations[key] != 'unconfined')"""
        ),
        "set a sysctl that Kubernetes does not list as safe": _contexts(
            f"s.?sysctls.orValue([]).all(one, one.name in {json.dumps(_SYSCTLS)})"
        ),
        "have the node send a probe or hook to another host": _containers(
            " && ".join(
                f"c.?{hook}.?{how}.?host.orValue('') == ''"
                for hook in _HOOKS
                for how in ("httpGet", "tcpSocket")
            )
        ),
        "take a system priority, which preempts other teams' pods": _pods(
            f"""!p.spec.?priorityClassName.orValue('').startsWith('system-') &&
                p.spec.?priority.orValue(0) < {_CRITICAL}"""
        ),
        "set nodeName, which passes by the scheduler": "request.operation != 'CREATE' || "
        + _pods("p.spec.?nodeName.orValue('') == ''"),
        "give a Service externalIPs, which take other teams' traffic": """
            variables.kind != 'Service' || variables.it.spec.?externalIPs.orValue([]).all(ip,
                oldObject != null && ip in dyn(oldObject).spec.?externalIPs.orValue([]))""",
        "make a service account token that never expires": """
            variables.kind != 'Secret' ||
            variables.it.?type.orValue('') != 'kubernetes.io/service-account-token'""",
    }


def _line(expression: str) -> str:
    return " ".join(expression.split())


def policy_spec(pools: Pools) -> Json:
    """The admission policy's spec. The NCCL plugin's paths are only on GKE's GPU nodes."""
    plugin = any("cloud.google.com/gke-accelerator" in p.node_selector for p in pools.values())
    variables = {
        "kind": "request.kind.kind",
        "it": "dyn(object)",
        "pods": _TEMPLATES,
        "containers": f"variables.pods.map(p, {_CONTAINERS})",
    }
    return {
        "failure_policy": "Fail",
        "match_constraints": {
            "resource_rules": [
                {
                    "api_groups": [group],
                    "api_versions": ["*"],
                    "resources": resources,
                    "operations": operations,
                }
                for group, resources, operations in _MATCHED
            ]
        },
        "match_conditions": [{"name": "starts-something", "expression": _STARTS_SOMETHING}],
        "variables": [{"name": key, "expression": _line(text)} for key, text in variables.items()],
        "validations": [
            {
                "expression": _line(test),
                "message": f"A team may not {what}. {_WAY_THROUGH}",
                "reason": "Forbidden",
            }
            for what, test in _rules(NCCL_HOST_PATHS if plugin else ()).items()
        ],
    }


class Confinement:
    """One policy for a fleet's cluster, and a binding for each team that is not trusted.

    A team's namespace and RoleBinding must depend on its binding. They then come after it and go
    before it, which one list of namespaces, edited in place, could not promise.
    """

    def __init__(self, name: str, pools: Pools, opts: pulumi.ResourceOptions) -> None:
        self._prefix, self._pools, self._opts = name, pools, opts
        self._policy: v1.ValidatingAdmissionPolicy | None = None
        self._name = policy_name(name)

    def bind(self, team: str, namespace: str) -> v1.ValidatingAdmissionPolicyBinding:
        if self._policy is None:
            spec: Any = policy_spec(self._pools)
            self._policy = v1.ValidatingAdmissionPolicy(
                f"{self._prefix}-confinement",
                metadata={"name": self._name},
                spec=spec,
                opts=self._opts,
            )
        # The API server sets this label, and nobody can change it.
        own = {"kubernetes.io/metadata.name": namespace}
        return v1.ValidatingAdmissionPolicyBinding(
            f"{self._prefix}-confinement-{team}",
            metadata={"name": f"{self._name}.{namespace}"},
            spec={
                "policy_name": self._name,
                "validation_actions": ["Deny"],
                "match_resources": {"namespace_selector": {"match_labels": own}},
            },
            opts=self._opts.merge(pulumi.ResourceOptions(depends_on=[self._policy])),
        )
