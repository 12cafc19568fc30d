"""The `Kind` of plain EKS clusters."""

from accelfleet.kinds.aws import backups, sign_in
from accelfleet.kinds.eks import billing, expiry, holdings, live, needs, nodes, stock
from accelfleet.kinds.kind import Kind

KIND = Kind(
    names=["eks"],
    sorts=holdings.SORTS,
    declared=holdings.declared,
    recorded=holdings.recorded,
    unmakeable=holdings.unmakeable,
    billing=billing.BILLING,
    needs=needs.of,
    hosting=nodes.hosting,
    sign_in=sign_in.of,
    address=sign_in.address_of,
    elsewhere=stock.elsewhere,
    zones_selling=stock.zones_selling,
    read=live.read,
    reservation=lambda clouds, pool, id_: clouds.aws_reservation(pool.place, id_),
    describe=live.describe,
    backups=backups.of,
    stock=stock.of,
    give_back=stock.give_back,
    release=expiry.release,
    unreleased=expiry.unreleased,
    listed=holdings.GROUP,
    nodes=nodes.listed,
    launch_times=nodes.launch_times,
    mend=nodes.mend,
)
