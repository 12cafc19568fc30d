"""`accelfleet import eks:NAME`: find the live cluster, and hand it to its importer."""

import re
from functools import partial

from accelfleet.catalog.machine import nearest
from accelfleet.cli.console import Failure, Status
from accelfleet.clouds.aws.client import AwsAccess, default_region
from accelfleet.clouds.aws.kubeconfig import kubeconfig
from accelfleet.clouds.clients import Clouds
from accelfleet.clouds.errors import CloudError
from accelfleet.config.data import Json, at
from accelfleet.config.names import EKS_CLUSTER
from accelfleet.importers.eks.live import NoSuchEksCluster, read_cluster
from accelfleet.importers.result import Imported

_ARN = re.compile(r"arn:aws[a-z-]*:eks:([a-z0-9-]+):[0-9]{12}:cluster/(.*)")


def import_eks(name: str, region: str | None, adopt: bool) -> Imported:
    """Import a live EKS cluster. `name` is the cluster's name or its ARN."""
    if arn := _ARN.fullmatch(name):
        region, name = region or arn[1], arn[2]
    if fault := EKS_CLUSTER.fault(name):
        raise Failure(f"{fault} Write it as in eks:prod.", Status.BAD_INPUT)
    try:
        if not (region := region or default_region()):
            message = "No region is set. Give the cluster's, as in `--region us-west-2`."
            raise Failure(message, Status.BAD_INPUT)
        return read_cluster(Clouds(None, None), name, region, adopt, partial(_kubeconfig, region))
    except NoSuchEksCluster as missing:
        others = missing.others
        hint = nearest(name, others) if others else "Check --region and your credentials."
        raise Failure(f"{region} has no EKS cluster {name!r}. {hint}", Status.BAD_INPUT) from None
    except CloudError as error:
        raise Failure(f"Could not read eks:{name}: {error}") from None


def _kubeconfig(region: str, plane: Json) -> Json:
    authority = at(plane, "certificateAuthority.data")
    return kubeconfig(plane["name"], plane.get("endpoint"), authority, AwsAccess(region))
