"""An eksctl ClusterConfig, as a fleet of one EKS cluster. Absent fields take eksctl's defaults."""

import re
from collections.abc import Iterator
from typing import Any

from accelfleet.catalog.eks_extras import EXTRAS
from accelfleet.config.aws.kubernetes import DEFAULT_VERSION
from accelfleet.config.data import Json, at
from accelfleet.config.eks.cluster import EksSpec
from accelfleet.config.file.loader import parse_fleet
from accelfleet.importers.draft import Dispensable, part_at, plain, text, texts
from accelfleet.importers.eksctl.groups import Groups, same_as
from accelfleet.importers.names import key_for
from accelfleet.importers.result import faults_of
from accelfleet.importers.source import Source, SourceField
from accelfleet.importers.writing import without_blanks

_KEY = "eks"
_WIDEST_VPC = "10.0.0.0/13"
_ALWAYS_INSTALLED = (
    "vpc-cni",
    "kube-proxy",
    "coredns",
    "eks-pod-identity-agent",
    "eks-node-monitoring-agent",
)
_INSTALLS = {extra.addon: name for name, extra in EXTRAS.items()}
_ADVICE = {
    "fargateProfiles": "A fleet has no Fargate.",
    "karpenter": "A pool with `{min, max}` gets Cluster Autoscaler instead.",
    "localZones": "List a subnet of yours in that zone in `network.subnets`.",
    "outpost": "The cluster is made in the region, and not on an Outpost.",
    "secretsEncryption": "EKS encrypts secrets with a key of its own.",
}
_ZONE = r"[a-z]{2}(-[a-z]+)+-\d[a-z0-9-]+"


def convert(source: Source, region: str | None) -> Json:
    root = source.root
    root["apiVersion"].take()
    if root["kind"].required().text() != "ClusterConfig":
        root["kind"].refuse("Of eksctl's files, only a ClusterConfig can be imported.")
    about = root["metadata"].required()
    name = about["name"].required().text()
    source.note(
        f"`up` builds a NEW cluster called {name}, and takes over nothing that eksctl made. If "
        f"that exists, change the cluster's `cloud_name`, or run `import eks:{name}` to keep it."
    )
    network, zone_of_subnet = _network(root)
    groups = Groups(root, name, zone_of_subnet)
    attached = groups.shared_security_groups()
    if isinstance(network, Dispensable):
        network.value["security_groups"] = attached
    else:
        for part in attached:
            part.leave("It belongs to another VPC, and the fleet makes a new one.")
    versions, installs = _addons(root["addons"])
    cluster = {
        "kind": "eks",
        "cloud_name": name,
        "kubernetes": _control_plane(root) | {"addons": versions},
        "network": network,
        "system_pool": False,
        "install": [extra for extra in EXTRAS if extra in {*installs, *groups.installs}],
        "pools": groups.pools,
    }
    for key, advice in _ADVICE.items():
        root[key].leave(advice)
    for key in ("serviceAccounts", "podIdentityAssociations"):
        root["iam"][key].leave("Give a team's jobs their rights with `teams.NAME.identity`.")
    same_as(root["autoModeConfig"]["enabled"], False, "A fleet has node groups, and no Auto Mode.")
    draft = {
        "name": key_for(name, prefix="eks"),
        "aws": {"region": _region(about["region"], region)},
        "labels": {
            key: Dispensable(tag.text(), tag) for key, tag in about["tags"].entries().items()
        },
        "clusters": {_KEY: cluster},
    }
    if spec := _settle(draft, cluster):
        for note in _notes(spec, groups, root):
            source.note(note)
        for field in () if spec.runs_autoscaler else groups.autoscaler_rights:
            field.leave("No pool has `{min, max}`, so Cluster Autoscaler is not installed.")
    fleet: Json = plain(draft)
    return fleet


def _region(field: SourceField, given: str | None) -> str:
    if given and field.value != given:
        field.leave(f"--region says {given}.")
        return given
    if not field:
        field.refuse("The file names no region. Add one here, or give --region.")
    return field.text()


def _control_plane(root: SourceField) -> Json:
    version = root["metadata"]["version"]
    named = version.text() not in ("", "auto", "default", "latest")
    services = root["kubernetesNetworkConfig"]
    same_as(services["ipFamily"], "IPv4", "The cluster uses IPv4.")
    return {
        "version": text(version) if named else DEFAULT_VERSION,
        "api_cidrs": _api_cidrs(root),
        "service_cidr": text(services["serviceIPv4CIDR"]),
        "oidc": root["iam"]["withOIDC"].flag() or None,
        "admins": list({plain(part): part for part in _admins(root)}.values()),
    }


def _api_cidrs(root: SourceField) -> list[Dispensable] | None:
    endpoints, closed = root["vpc"]["clusterEndpoints"], root["privateCluster"]["enabled"]
    same_as(endpoints["privateAccess"], True, "The API is always reachable from within the VPC.")
    if closed.flag():
        closed.leave("The API is private, as `api_cidrs` says, but nodes need a route out.")
    if closed.flag() or endpoints["publicAccess"].flag() is False:
        return []
    return texts(root["vpc"]["publicAccessCIDRs"].items()) or None


def _admins(root: SourceField) -> Iterator[Dispensable]:
    access = root["accessConfig"]
    same_as(access["authenticationMode"], "API", "Access is by entries alone, with no aws-auth.")
    same_as(access["bootstrapClusterCreatorAdminPermissions"], True, "The deployer is an admin.")
    why = "Only roles that administer the whole cluster are carried. For others, add `teams`."
    for entry in access["accessEntries"].items():
        if any(
            policy["policyARN"].text().endswith("/AmazonEKSClusterAdminPolicy")
            and policy["accessScope"]["type"].text() == "cluster"
            for policy in entry["accessPolicies"].items()
        ):
            yield Dispensable(entry["principalARN"].text(), entry)
        else:
            entry.leave(why)
    for mapping in root["iamIdentityMappings"].items():
        if "system:masters" in mapping["groups"].texts():
            yield Dispensable(mapping["arn"].text(), mapping)
        else:
            mapping.leave(why)


def _network(root: SourceField) -> tuple[Dispensable | Json, dict[str, str]]:
    """A part if the VPC is the user's own. With it, each subnet's zone by its name and its id."""
    vpc, zones = root["vpc"], root["availabilityZones"]
    private, public = (vpc["subnets"][reach].entries() for reach in ("private", "public"))
    zone_of: dict[str, str] = {}
    for key, subnet in (*public.items(), *private.items()):
        if zone := subnet["az"].text() or (key if re.fullmatch(_ZONE, key) else ""):
            zone_of |= {key: zone, subnet["id"].text(): zone}
    if not any(subnet["id"] for subnet in private.values()):
        why = "Nodes need the ids of private subnets. Without them, the fleet makes a new VPC."
        vpc["id"].leave(why)
        vpc["subnets"].leave(why if vpc["id"] or public else "A new VPC's ranges are derived.")
        same_as(vpc["nat"]["gateway"], "Single", "The VPC has one NAT gateway.")
        named = texts(zones.items()) or sorted(set(zone_of.values()))
        return {
            "cidr": text(vpc["cidr"]),
            "zones": Dispensable(named, zones or vpc["subnets"]),
        }, zone_of
    first: dict[str, SourceField] = {}
    for key, subnet in private.items():
        if first.setdefault(zone_of.get(key, key), subnet) is not subnet:
            subnet.leave("A fleet takes one private subnet in each zone.")
    # These describe what exists already.
    for field in (
        vpc["cidr"],
        *(s["cidr"] for s in (*private.values(), *public.values()) if s["id"]),
    ):
        field.take()
    zones.leave("Your subnets decide the zones.")
    own = {
        "vpc": text(vpc["id"]),
        "subnets": [subnet["id"].text() for subnet in first.values() if subnet["id"]],
        "public_subnets": texts([subnet["id"] for subnet in public.values()]),
    }
    return Dispensable(own, vpc["subnets"], vpc["id"], vpc["cidr"]), zone_of


def _addons(listed: SourceField) -> tuple[dict[str, Dispensable], list[str]]:
    """The versions that are pinned, and the names for `install`."""
    versions, installs = {}, []
    for addon in listed.items():
        name, version = addon["name"].required().text().lower(), addon["version"]
        if name in _INSTALLS:
            installs.append(str(_INSTALLS[name]))
            addon["useDefaultPodIdentityAssociations"].take()
        elif name not in _ALWAYS_INSTALLED:
            advice = "`filesystem` brings it." if "fsx" in name else "Add it after `up`."
            addon.leave(f"The fleet does not install {name}. {advice}")
            continue
        if "-eksbuild." in version.text():
            versions[name] = Dispensable(f"v{version.text().removeprefix('v')}", version)
        else:
            version.leave("It gets EKS's default version, unless `kubernetes.addons` pins one.")
    return versions, installs


def _settle(draft: Json, cluster: dict[str, Any]) -> EksSpec | None:
    """Leave out what a fleet refuses. None if a fault is in what it cannot do without."""
    while faults := faults_of(plain(draft)):
        blamed: dict[Dispensable, str] = {}
        if not plain(cluster["network"]) and isinstance(cluster["network"], Dispensable):
            cluster["network"] = {"cidr": Dispensable(None)}
        network = cluster["network"]
        if any(fault.path[2:] == ("system_pool",) for fault in faults):
            del cluster["system_pool"]
            continue
        if any("`network.cidr`" in f.message for f in faults) and network["cidr"] != _WIDEST_VPC:
            network["cidr"].leave(f"The pools at their largest need {_WIDEST_VPC}.")
            network["cidr"] = _WIDEST_VPC
            continue
        for fault in faults:
            if unfit := re.match(r"Pool '(.+?)': ", fault.message):
                blamed[cluster["pools"][unfit[1]]] = fault.message[unfit.end() :]
            elif part := part_at(draft, fault.path):
                key = ".".join(map(str, fault.path[2:] or fault.path))
                blamed.setdefault(part, f"A fleet refuses it as {key}. {fault.message}")
        if not blamed:
            return None
        for part, why in blamed.items():
            part.leave(why)
    spec = parse_fleet(without_blanks(plain(draft))).clusters[_KEY]
    assert isinstance(spec, EksSpec)
    # A new pool has the node monitoring agent too.
    if not spec.system_pool and (any(spec.system_problems(more_daemons=1)) or _may_empty(spec)):
        del cluster["system_pool"]
        return _settle(draft, cluster)
    return spec


def _may_empty(spec: EksSpec) -> bool:
    """Whether the controllers would keep a node of a pool that seems to scale to nothing."""
    return bool(spec.hosts) and not any(pool.nodes.min for pool in spec.hosts.values())


def _notes(spec: EksSpec, groups: Groups, root: SourceField) -> Iterator[str]:
    if lost := [name for key, name in groups.names if key not in spec.pools]:
        yield f"These groups are LEFT OUT, for the reasons at the end: {', '.join(lost)}."
    if spec.network.is_new and root["vpc"]["id"]:
        yield "The fleet makes a NEW VPC in place of the file's, for the reason at the end."
    if not spec.kubernetes.version:
        yield f"The cluster gets Kubernetes {DEFAULT_VERSION}, in place of the file's."
    if spec.system_pool:
        yield "No group can always run the controllers, so a `system` pool is added, and billed."
    if spec.runs_autoscaler:
        yield "Cluster Autoscaler is installed, and removes a pool's idle nodes down to its `min`."
    if "cloudwatch" in spec.install:
        yield "`install` adds the CloudWatch agent itself, and AWS bills its metrics and logs."
    if spec.pools:
        yield (
            "Unlike with eksctl, every pool is a managed node group of private nodes, accelerator "
            "nodes are tainted, and pods do not get their node's IAM rights by default."
        )
    hops = "launchTemplate.MetadataOptions.HttpPutResponseHopLimit"
    if opened := [name for name, pool in spec.pools.items() if at(pool.overrides, hops)]:
        yield (
            f"As with eksctl, every pod on {', '.join(opened)} DOES get its node's IAM rights. To "
            "stop that, remove `HttpPutResponseHopLimit`, and give a team an `identity`."
        )
