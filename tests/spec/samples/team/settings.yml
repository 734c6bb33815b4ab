type: settings
name: acme-ml
standby: 8
artifacts: s3://acme/outputs
budget:
  monthly: 5000
  hourly: 120.5
quotas:
  "*":
    gpus: 8
  vision:
    gpus: 32
    monthly: 2500.5
notify:
  - url: ${{ secrets.SLACK_URL }}
    "on": [failed, done]
    output: 5
backends:
  lambda:
    regions: [us-east-1]
  runpod:
    regions: [EU-RO-1, "NO"]
    community_cloud: true
  nebius:
    projects: [project-e00]
  azure:
    subscription_id: 12345678-1234-1234-1234-123456789abc
    self_shutdown: false
---
type: fleet
name: rack
price: 12.5
ssh_config:
  hosts:
    - hostname: node-1
      cordon: fan swap
    - node-2
---
type: task
name: prep
commands: [python prep.py]
outputs: [data]
---
type: task
name: tune
owner: vision
preemptible: true
matrix:
  lr: [0.001, 0.0003]
  seed: [1, 2]
  exclude:
    - lr: 0.001
      seed: 2
max_parallel: 4
inputs: [prep]
commands:
  - python train.py --lr ${{ matrix.lr }} --seed ${{ matrix.seed }}
outputs: [model.pt, metrics.json]
---
type: gateway
name: front
fleet: rack
port: 8080
certificate: null
tokens: ["${{ secrets.TEAM_TOKEN }}"]
---
type: service
name: web
port: 80
commands: [serve]
replicas: 0..4
scaling:
  metric: rps
  target: 2.5
  scale_down_delay: 10m
