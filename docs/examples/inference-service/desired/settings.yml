type: settings
name: inference-service
state: gs://example-bucket/inference-service.db
backends:
  gcp: {project: example-project, regions: [us-central1], ssh_from: [203.0.113.0/24]}
budget: {hourly: 5}
