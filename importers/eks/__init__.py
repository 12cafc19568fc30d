"""A live EKS cluster, as a fleet."""
