"""Another tool, which makes a small cluster on either cloud and goes on resizing its pools."""

from accelfleet.cli.import_eks import import_eks
from accelfleet.cli.import_gke import import_gke
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.gcp import gke_objects
from support import foreign_eks, foreign_gke


class Eks:
    LABEL = "eks.amazonaws.com/nodegroup"

    def make(self):
        foreign_eks.make("general", "custom", "l4-dev")

    def imported(self):
        return import_eks(foreign_eks.NAME, foreign_eks.REGION, adopt=False).fleet

    def pools(self, cloud):
        return {one["nodegroupName"]: one for one in eks_objects.groups(cloud).values()}

    def resize(self, name, nodes):
        where = {"clusterName": foreign_eks.NAME, "nodegroupName": name}
        sizes = foreign_eks.sizes(nodes)
        foreign_eks.client("eks").update_nodegroup_config(**where, scalingConfig=sizes)


class Gke:
    LABEL = "cloud.google.com/gke-nodepool"

    def make(self):
        foreign_gke.create(foreign_gke.GCLOUD[:3])

    def imported(self):
        return import_gke(foreign_gke.PLACE, None, adopt=False).fleet

    def pools(self, cloud):
        return {one["name"]: one for one in gke_objects.pools(cloud).values()}

    def resize(self, name, nodes):
        path = f"{foreign_gke.PATH}/nodePools/{name}:setSize"
        foreign_gke.call(path, "POST", {"nodeCount": nodes})
