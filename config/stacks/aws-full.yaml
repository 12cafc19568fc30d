# The AWS keys that the other examples leave out. A real fleet needs few of them.
name: aws-full
labels: {owner: ml-platform, cost-center: "4711"}
aws:
  region: us-west-2
  role_arn: arn:aws:iam::123456789012:role/deployer

clusters:
  # HyperPod on EKS, with every add-on.
  train:
    kind: hyperpod
    protect: true
    network: {cidr: 10.64.0.0/16}
    kubernetes:
      version: "1.35"
      api_cidrs: [203.0.113.0/24]
      service_cidr: 172.20.0.0/16
      admins: [arn:aws:iam::123456789012:role/platform]
      addons: {vpc-cni: v1.20.4-eksbuild.2}
    filesystem: {size_gib: 2400, throughput: 500, zone: usw2-az2}
    node_policies: [arn:aws:iam::123456789012:policy/training-data]
    tiered_storage: 20
    training_operator: true
    observability: true
    chart: {values: {mpi-operator: {enabled: false}}}
    pools:
      h200:
        machine: ml.p5en.48xlarge
        nodes: 8
        min_nodes: 6
        zone: usw2-az2
        capacity: {training_plan: "arn:aws:sagemaker:us-west-2:123456789012:training-plan/autumn"}
        price: 63    # Each plan has its own rate, so put in yours, for a node and an hour.
        threads_per_core: 1
        disk_gib: 1000
        health_checks: [InstanceStress, InstanceConnectivity]
        overrides:
          ScheduledUpdateConfig: {ScheduleExpression: "cron(0 3 ? * SUN *)"}
      burst:
        machine: ml.g6e.12xlarge
        nodes: {min: 0, max: 8}
        capacity: spot
        labels: {tier: burst}
        taints: [tier=burst:NoSchedule]

  # Restricted instance groups, for Amazon Nova, are best kept in a cluster of their own.
  nova:
    kind: hyperpod
    node_recovery: false
    restricted_filesystem: {size_gib: 4800}
    restricted_pools:
      tune: {machine: ml.p5.48xlarge, nodes: 2, zone: usw2-az1}
      distil: {machine: ml.p5.48xlarge, nodes: 1, filesystem: {size_gib: 1200, throughput: 125}}

  # Pools added to an EKS cluster that exists, in its VPC, with a role that exists.
  prod:
    kind: eks
    kubernetes: {existing: production}
    network:
      vpc: vpc-0123456789abcdef0
      subnets: [subnet-0123456789abcdef1, subnet-0123456789abcdef2, subnet-0123456789abcdef4]
    node_role: arn:aws:iam::123456789012:role/production-nodes
    filesystem: {size_gib: 1200}
    charts:
      cluster-autoscaler: {values: {extraArgs: {scale-down-unneeded-time: 30m}}}
    pools:
      b300: {machine: p6-b300.48xlarge, nodes: {min: 0, max: 2}, zone: usw2-az1}
      arm: {machine: g5g.xlarge, nodes: 1, disk_gib: 200, taints: [arch=arm:PreferNoSchedule]}
      l4: {machine: g6.12xlarge, nodes: {min: 0, max: 6}, capacity: spot, efa: false}
      inferentia: {machine: inf2.xlarge, nodes: {min: 1, max: 4}}

  # Slurm with a script of its own, taking nodes as they come.
  hpc:
    kind: hyperpod-slurm
    network: {vpc: vpc-0123456789abcdef0, subnets: [subnet-0123456789abcdef4]}
    filesystem: {size_gib: 1200}
    scripts: {folder: slurm-scripts, on_init_complete: extend.sh}
    continuous: true
    pools:
      head: {machine: ml.m5.xlarge, nodes: 1, role: controller}
      trainium: {machine: ml.trn1.32xlarge, nodes: 2, partition: neuron}

priorities: {urgent: 90, routine: 10}

teams:
  language:
    quota: {train/h200: 48, prod/l4: 8}
    access: {iam_roles: [arn:aws:iam::123456789012:role/language]}
    identity: {read: [s3://acme-datasets/text], write: [s3://acme-language-models]}
