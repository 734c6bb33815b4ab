type: task
name: pretrain
nodes: 2
image: registry.example.com/ml/pretrain:1
registry_auth:
  username: ci
  password: ${{ secrets.REGISTRY_PASSWORD }}
env: [HF_TOKEN, NCCL_DEBUG=WARN]
commands:
  - >-
    torchrun --nnodes "$DSTACK_NODES_NUM" --node-rank "$DSTACK_NODE_RANK"
    --nproc-per-node "$DSTACK_GPUS_PER_NODE" --master-addr "$DSTACK_MASTER_NODE_IP" pretrain.py
resources: {gpu: "H100:8", shm_size: 64GB}
utilization_policy: {min_gpu_utilization: 10, time_window: 30m}
