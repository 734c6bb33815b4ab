# One machine more than there are replicas, so that an update never leaves fewer than two answering.
type: fleet
name: serving
nodes: 0..3
idle_duration: 10m
resources: {gpu: "L4:1"}
---
type: service
name: chat
image: vllm/vllm-openai:v0.8.5
entrypoint: vllm serve Qwen/Qwen2.5-7B-Instruct --max-model-len 8192
port: 8000
replicas: 2
# Also gives the service its probe: a one-token chat request.
model: Qwen/Qwen2.5-7B-Instruct
resources: {gpu: "L4:1", shm_size: 8GB}
