type: fleet
name: pool
nodes: 0..4
backends: [aws, gcp]
regions:
  - us-east-1
  - us-central1
placement: cluster
blocks: auto
spot_policy: auto
max_price: 32.5
idle_duration: 30m
resources:
  gpu: H100:80GB:8
  disk: 500GB..
tags:
  team: research
---
type: fleet
name: lab
ssh_config:
  user: ml
  identity_file: ~/.ssh/lab
  network: 10.0.0.0/24
  hosts:
    - 10.0.0.1
    - hostname: big.example.com
      port: 2222
      blocks: 4
---
type: volume
name: data
backend: aws
region: us-east-1
size: 1.5TB
auto_cleanup_duration: off
