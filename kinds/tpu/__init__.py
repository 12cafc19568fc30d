"""The `Kind` of TPU queued resources."""

from accelfleet.kinds.kind import Kind
from accelfleet.kinds.tpu import billing, holdings, live, needs, nodes, stock

KIND = Kind(
    sorts=holdings.SORTS,
    declared=holdings.declared,
    recorded=holdings.recorded,
    notes=holdings.notes,
    defaults=holdings.defaults,
    billing=billing.BILLING,
    needs=needs.of,
    read=live.read,
    reservation=live.reservation,
    find=live.find,
    in_service=live.in_service,
    patience=live.patience,
    elsewhere=stock.elsewhere,
    zones_selling=stock.zones_selling,
    stock=stock.of,
    give_back=stock.give_back,
    listed=holdings.REQUEST,
    nodes=nodes.listed,
)
