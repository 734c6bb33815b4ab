type: settings
name: reserved-cluster
state: s3://example-bucket/reserved-cluster.db
backends:
  aws: {regions: [us-east-1], ssh_from: [203.0.113.0/24]}
budget: {hourly: 120}
