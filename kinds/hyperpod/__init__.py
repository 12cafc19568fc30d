"""The `Kind` of SageMaker HyperPod clusters, on EKS and on Slurm."""

from accelfleet.kinds.aws.sign_in import address_of
from accelfleet.kinds.hyperpod import billing, expiry, holdings, live, needs, nodes, sign_in, stock
from accelfleet.kinds.kind import Kind

KIND = Kind(
    names=["hyperpod", "hyperpod-slurm"],
    sorts=holdings.SORTS,
    declared=holdings.declared,
    recorded=holdings.recorded,
    overridden=holdings.overridden,
    defaults=holdings.defaults,
    billing=billing.BILLING,
    needs=needs.of,
    hosting=nodes.hosting,
    sign_in=sign_in.of,
    address=address_of,
    read=live.read,
    reservation=lambda clouds, pool, id_: clouds.aws_reservation(pool.place, id_),
    find=live.find,
    groups=live.groups,
    dropped=holdings.dropped,
    with_owed=live.with_owed,
    in_service=live.in_service,
    patience=live.patience,
    elsewhere=stock.elsewhere,
    zones_selling=stock.zones_selling,
    stock=stock.of,
    give_back=stock.give_back,
    release=expiry.release,
    unreleased=expiry.unreleased,
    listed=holdings.CLUSTER,
    nodes=nodes.listed,
    mend=nodes.mend,
    upgrade=nodes.upgrade,
)
