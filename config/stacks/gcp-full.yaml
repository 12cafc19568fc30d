# The GCP keys that the other examples leave at their defaults.
name: gcp-full
labels: {owner: ml-platform}
gcp:
  project: acme-ml-lab
  zone: us-central1-b
  impersonate: deployer@acme-ml-lab.iam.gserviceaccount.com

clusters:
  # A new VPC with chosen ranges, and GPUs that are cut up or joined together.
  lab:
    kind: gke
    release_channel: rapid
    version: "1.37"
    maintenance: {days: [tue, sat], start: "22:30", duration: 6h}
    network: {nodes_cidr: 10.20.0.0/22, pods_cidr: 10.24.0.0/14}
    auto_provisioning: {vcpus: 128, accelerators: {l4: 8}}
    buckets: {force_destroy: true, mount: true}
    pools:
      notebooks:
        gpu: a100-80gb
        gpus_per_node: 2
        nodes: {min: 1, max: 4}
        zone: us-central1-c
        mig: 1g.10gb
      shared: {gpu: t4, machine: n1-highmem-8, nodes: 2, time_sharing: 4, gpu_driver: latest}
      h200:
        gpu: h200
        nodes: {min: 0, max: 8}
        capacity: flex-start
        max_run_duration: 3d
        nccl_installer: true
      gb200:
        gpu: gb200
        nodes: 36
        zone: us-central1-a
        capacity: {reservation: projects/acme-capacity/reservations/gb200/reservationBlocks/b1}
        price: 60    # Put in your own rate, for a node or a TPU chip and an hour.
        auto_repair: false
        auto_upgrade: false
      v6e: {tpu: v6e, topology: 4x8, slices: {min: 0, max: 2}, capacity: queued}
      prep:
        machine: c4a-standard-16
        nodes: {min: 0, max: 20}
        capacity: spot
        disk: {size_gib: 500}
        labels: {example.com/stage: prep}
        taints: ["example.com/stage=prep:NoExecute"]
      newer:
        machine: c5-standard-32
        hardware: {vcpus: 32, memory_gib: 120}
        price: 1.6
        nodes: {min: 0, max: 2}

  # A Shared VPC, account and bucket of your own. Google must first open us-central2 to the project.
  pods:
    kind: gke
    zone: us-central2-b
    protect: true
    service_account: nodes@acme-ml-lab.iam.gserviceaccount.com
    buckets: {jobs: acme-training-data}
    network:
      vpc: projects/acme-network/global/networks/shared
      subnet: projects/acme-network/regions/us-central2/subnetworks/ml
      pods_range: ml-pods
      nat: true
    pools:
      v4: {tpu: v4-4x4x8, slices: {min: 1, max: 3}}

  # Pools on a cluster that is already there.
  legacy:
    kind: gke
    existing: us-central1/platform
    zone: us-central1-a
    pools:
      v5e: {tpu: v5e-8, machine: ct5lp-hightpu-4t, disk: {type: pd-ssd}}

tpu_requests:
  finetune:
    tpu: v4-4x4x4
    zone: us-central2-b
    slices: 2
    node_prefix: finetune
    capacity: guaranteed
    price: 3.22
    min_duration: 12h
    valid_after: 2099-01-10T09:00:00Z
    valid_until: 2099-01-12T09:00:00+01:00
    network: {vpc: ml, subnet: tpus}
    service_account: trainer@acme-ml-lab.iam.gserviceaccount.com
    scopes: [devstorage.read_write, logging.write]
    data_disks: [{disk: corpus}]
    tags: [allow-ssh]
    secure_boot: true
  pair:
    tpu: v6e-8
    capacity: spot
    wait: true
    timeouts: {create: 2h}
    labels: {team: rl}
    metadata: {enable-oslogin: "TRUE"}
    nodes:
      actor: {description: Collects episodes}
      learner: {tpu: v6e-16, runtime: v6e-ubuntu-2404}

teams:
  research:
    quota: {lab/notebooks: 14, lab/v6e: 32, pods/v4: 128}
    access: {google_groups: [research@example.com]}
    identity: {read: [gs://acme-datasets], write: [gs://acme-research-models]}
