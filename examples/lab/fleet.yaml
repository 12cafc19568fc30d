# A lab of three teams. It has reserved H100s for its large runs, and buys the rest as it goes.
name: lab
labels: {owner: ml-platform, cost-center: "4711"}
gcp: {project: acme-ml-lab, zone: us-central1-b}

# `up` refuses an edit that could cost more. It counts every pool at its largest and dearest.
budget: {monthly: 320000}

clusters:
  main:
    kind: gke
    pools:
      # The lab's one-year commitment. `price` is its own rate, for one node and one hour.
      h100:
        machine: a3-megagpu-8g
        nodes: 4
        capacity: {reservation: lab-h100}
        price: 58

      # Fine-tuning can use other hardware. If a choice is sold out, `up` tries the next.
      tune:
        machine: a2-ultragpu-8g
        nodes: 2
        zone: us-central1-a
        fallbacks:
          - {machine: a2-highgpu-8g}
          - {machine: a3-highgpu-8g, capacity: spot}

      # Notebooks and evaluations. It has no nodes while it is idle. No quota names it, so
      # every team may use it.
      l4: {gpu: l4, gpus_per_node: 4, nodes: {min: 0, max: 4}}

# Spot TPUs for sweeps. Run `accelfleet heal` from cron, to ask again after a preemption.
tpu_requests:
  sweep:
    tpu: v5p-32
    zone: us-east5-a
    capacity: spot
    network: {vpc: lab, subnet: lab-us-east5}    # The lab's own subnet keeps the VMs private.

priorities: {deadline: 100, training: 50, batch: 10}

# A quota is the GPUs that a team is sure of. While they are idle, another team may borrow them.
teams:
  language:
    weight: 20
    quota: {main/h100: 24}
    access: {google_groups: [language@acme.example]}
    identity: {read: [gs://acme-datasets], write: [gs://acme-language-models]}
  vision:
    weight: 10
    quota: {main/h100: 8, main/tune: 8}
    access: {google_groups: [vision@acme.example]}
    identity: {read: [gs://acme-datasets], write: [gs://acme-vision-models]}
  students:
    quota: {main/tune: 8}
    borrow: 100%    # They may double their quota. The default is half as much again.
    access: {google_groups: [students@acme.example]}
    identity: {read: [gs://acme-datasets]}
