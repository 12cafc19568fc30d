"""What other tools send to the simulated EKS and EC2."""

import pytest
from botocore.exceptions import ClientError

from support import foreign_eks as foreign

pytestmark = pytest.mark.usefixtures("cloud")


def test_a_template_decides_what_its_group_describes():
    eks = foreign.make("block", "custom").eks
    block, custom = (
        eks.describe_nodegroup(clusterName="prod", nodegroupName=key + foreign.SUFFIX)["nodegroup"]
        for key in ("block", "custom")
    )
    assert block.keys().isdisjoint(("instanceTypes", "diskSize"))
    assert (custom["amiType"], custom["launchTemplate"]["version"]) == ("CUSTOM", "2")
    eks.tag_resource(resourceArn=block["nodegroupArn"], tags={"a": "b"})
    again = eks.describe_nodegroup(clusterName="prod", nodegroupName=block["nodegroupName"])
    assert again["nodegroup"]["tags"] == block["tags"] | {"a": "b"}
    page = eks.list_nodegroups(clusterName="prod", maxResults=1)
    rest = eks.list_nodegroups(clusterName="prod", nextToken=page["nextToken"])
    assert (len(page["nodegroups"]), len(rest["nodegroups"]), "nextToken" in rest) == (1, 1, False)


def test_what_eks_refuses_is_refused():
    made = foreign.make("general")
    for make in (
        foreign.Cluster,
        lambda: made.console("general"),
        lambda: made.console("a", launchTemplate={"name": "none"}),
        lambda: made.eksctl("b", diskSize=50),
        lambda: made.eksctl("c", {"InstanceType": "t3.large"}, instanceTypes=["t3.large"]),
        lambda: made.console("d", scalingConfig=foreign.sizes(3, 4, 1)),
    ):
        with pytest.raises(ClientError, match=r"InvalidParameter|ResourceInUse"):
            make()
