"""The real pulumi-kubernetes moves the claim `fsx` to another file system, in a workable order."""

import json

from support.kubelet import cluster_with_kubelet
from support.program import program_with_real
from support.tools import SLOW

PROGRAM = """
import pulumi, pulumi_kubernetes
from accelfleet.components.aws.filesystem import Mount

def unbound(resource):  # No controller binds a claim here.
    if "PersistentVolume" in resource.type_:
        resource.props["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}
    return pulumi.ResourceTransformationResult(resource.props, resource.opts)

config = pulumi.Config()
provider = pulumi_kubernetes.Provider("k", kubeconfig=config.require("kubeconfig"))
described = {"DNSName": "fsx.example", "LustreConfiguration": {"MountName": "abcdefgh"}}
opts = pulumi.ResourceOptions(provider=provider, transformations=[unbound])
Mount.of_existing("f-c", config.require("id"), described).claim("default", "default", opts)
"""


@SLOW
def test_the_old_volume_goes_after_its_claim(rehearsal, judges, tmp_path_factory):
    with (
        cluster_with_kubelet(tmp_path_factory.mktemp("cluster")) as kubelet,
        program_with_real("kubernetes", rehearsal, PROGRAM, kubelet.until) as program,
    ):
        program.pulumi("config", "set", "kubeconfig", str(kubelet.kube.kubeconfig))
        program.pulumi("config", "set", "id", "fs-11111111")
        program.pulumi("up", "--yes", "--skip-preview")
        program.pulumi("config", "set", "id", "fs-22222222")
        events = program.pulumi("up", "--yes", "--skip-preview", "--json").splitlines()
        (volume,) = kubelet.kube.items("v1", "PersistentVolume")
        claim = kubelet.kube.get("v1", "PersistentVolumeClaim", "fsx", "default")
    assert claim["spec"]["volumeName"] == volume["metadata"]["name"]
    assert volume["spec"]["csi"]["volumeHandle"] == "fs-22222222"
    steps = (json.loads(one).get("resourcePreEvent", {}).get("metadata", {}) for one in events)
    deleted = [one["type"] for one in steps if one.get("op") == "delete-replaced"]
    assert [one.rpartition(":")[2] for one in deleted] == [
        "PersistentVolumeClaim",
        "PersistentVolume",
    ]
