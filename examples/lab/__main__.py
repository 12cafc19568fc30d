"""The Pulumi program. The stack setting `accelfleet:fleet` names the fleet to build."""

from accelfleet.components import Fleet

fleet = Fleet.from_config()
fleet.export()

# Resources of your own can follow. `fleet.clusters[name]` has each cluster's outputs and children.
