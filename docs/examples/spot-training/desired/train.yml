# The disk outlives every machine, and fixes the zone that they are launched in.
type: volume
name: checkpoints
backend: aws
region: us-east-1
size: 200GB
---
type: task
name: train
image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
files: [train.py]
commands:
  - python train.py /checkpoints/latest.pt
volumes: ["checkpoints:/checkpoints"]
spot_policy: spot
max_price: 1.50
max_duration: 12h
# After an interruption, look for another machine for up to six hours.
retry: {on_events: [interruption, no-capacity], duration: 6h}
resources: {gpu: 1}
