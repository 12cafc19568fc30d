"""The `Kind` of GKE clusters."""

from accelfleet.kinds.gke import billing, holdings, live, needs, nodes
from accelfleet.kinds.kind import Kind

KIND = Kind(
    names=["gke"],
    sorts=holdings.SORTS,
    declared=holdings.declared,
    recorded=holdings.recorded,
    defaults=holdings.defaults,
    billing=billing.BILLING,
    needs=needs.of,
    hosting=nodes.hosting,
    elsewhere=live.elsewhere,
    read=live.read,
    reservation=live.reservation,
    describe=live.describe,
    cancel=live.cancel,
    listed=holdings.NODE_POOL,
    nodes=nodes.listed,
    launch_times=nodes.launch_times,
    mend=nodes.mend,
    keeps_node_names=True,
)
