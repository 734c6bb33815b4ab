type: settings
name: acme-ml
state: s3://acme-state/ml.db
backends:
  aws:
    regions: [us-east-1, us-west-2]
    ssh_from: [203.0.113.0/24]
  gcp:
    project: acme
  slurm:
    partition: gpu
    ssh: {hostname: login.example.com, user: ml}
budget:
  hourly: 120.5
default_image: ghcr.io/acme/base:1
autocreate_fleets: false
