"""Steps of taking over the foreign EKS cluster through the command line."""

import yaml

from accelfleet.sandbox import record
from accelfleet.sandbox.aws import eks_objects
from accelfleet.sandbox.store import Store
from support import foreign_eks


def import_into(rehearsal, *flags, name=foreign_eks.NAME):
    """Write the cluster's fleet file, and give its text."""
    words = ("import", f"eks:{name}", "--region", foreign_eks.REGION, "--sandbox", *flags)
    rehearsal.write(text := rehearsal.accelfleet(*words).stdout)
    return text


def edit_pool(rehearsal, key, *without, **keys):
    fleet = yaml.safe_load(rehearsal.file.read_text())
    (cluster,) = fleet["clusters"].values()
    pool = cluster["pools"][key] | keys
    cluster["pools"][key] = {name: value for name, value in pool.items() if name not in without}
    rehearsal.write(fleet)


def node_ids(rehearsal):
    held = record.holdings(Store(rehearsal.directory, 0))
    return {one.identity for one in held if one.noun == "node"}


def described(rehearsal):
    """All that the sandbox keeps of each node group."""
    with Store(rehearsal.directory, 0).open() as cloud:
        return eks_objects.groups(cloud)
