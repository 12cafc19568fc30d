"""A live GKE cluster, as a fleet."""
