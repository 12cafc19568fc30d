"""Someone's own cluster in the sandbox's Kubernetes API, and a fleet with teams to put there."""

import yaml

from accelfleet.config.file.loader import parse_fleet
from accelfleet.sandbox.kubernetes import applied, controllers
from accelfleet.sandbox.store import Store
from support.sharing import objects_of, team_queues

NAME, PREFIX = "prod", "lab-main"
KUBECONFIG = {"clusters": [{"name": NAME}]}
BARE = """
name: lab
gcp: {project: acme-ml-prod, zone: us-east5-a}
clusters:
  main:
    kind: gke
    existing: us-east5/prod
    pools:
      h100: {machine: a3-highgpu-8g, nodes: 4}
      cpu: {machine: n2-standard-32, nodes: {min: 0, max: 4}}
      queued: {machine: a3-highgpu-8g, nodes: {min: 0, max: 2}, capacity: queued}
      slices: {tpu: v6e-16, slices: 4}
"""
SHARED = """
priorities: {high: 100, low: 0}
fit_nodes: true
teams:
  red:
    quota: {main/h100: 8, main/slices: 32}
    weight: 3
    borrow: 200%
    strict_order: true
    access: {google_groups: [red@example.com]}
  blue: {quota: {main/h100: 3, main/queued: 16}, lend: false, preempt: false, trusted: true}
  green: {weight: 1}
"""


def fleet(text=BARE + SHARED):
    return parse_fleet(yaml.safe_load(text))


def place(directory, items):
    with Store(directory, 0).open() as cloud:
        for item in items:
            applied.place(cloud, NAME, item)


def kueue(config, version="0.19.2"):
    """Kueue's controller with these settings."""
    return controllers.running("kueue", "kueue-system", version, yaml.safe_dump(config))


def in_order(made):
    return objects_of(sorted(made, key=lambda one: (one.type, one.name)))


def left_by(spec, name=PREFIX):
    """The objects of a released stack, which have no annotation."""
    items = in_order(team_queues(spec, "main", name=name))
    manager = {"manager": "pulumi-kubernetes-0a1b2c3d", "operation": "Apply"}
    return [one | {"metadata": one["metadata"] | {"managedFields": [manager]}} for one in items]
