"""The `Kind` of GKE clusters."""

from accelfleet.kinds.gke import billing, expiry, holdings, live, needs, nodes, sign_in, stock
from accelfleet.kinds.gke.takeover import at_odds
from accelfleet.kinds.kind import Kind

KIND = Kind(
    names=["gke"],
    sorts=holdings.SORTS,
    declared=holdings.declared,
    recorded=holdings.recorded,
    defaults=holdings.defaults,
    at_odds=at_odds,
    billing=billing.BILLING,
    needs=needs.of,
    hosting=nodes.hosting,
    sign_in=sign_in.of,
    address=sign_in.address_of,
    elsewhere=stock.elsewhere,
    zones_selling=stock.zones_selling,
    read=live.read,
    reservation=live.reservation,
    describe=live.describe,
    cancel=live.cancel,
    stock=stock.of,
    give_back=stock.give_back,
    release=expiry.release,
    unreleased=expiry.unreleased,
    listed=holdings.NODE_POOL,
    nodes=nodes.listed,
    launch_times=nodes.launch_times,
    mend=nodes.mend,
    keeps_node_names=True,
)
