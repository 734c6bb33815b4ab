type: task
name: fit
python: "3.10"
nodes: 2
fleets: [pool]
env:
  RATE: 0.001
  GREETING: grüß dich
  TOKEN: ${{ secrets.HF_TOKEN }}
commands:
  - pip install torch
  - |
    torchrun --master-addr ${{ groups[0].nodes[0].IP_ADDRESS }} \
      train.py
ports: [6006, "8080:80"]
volumes:
  - data:/data
  - {instance_path: /mnt/cache, path: /cache, optional: true}
repos: [https://example.com/acme/models.git]
retry:
  on_events: [interruption]
  duration: 2h
max_duration: 1d
schedule:
  cron: 30 6 * * mon-fri
resources:
  cpu: 8..
  memory: 64GB..
  shm_size: 16GB
  gpu:
    name: [H100, H200]
    count: 8
    compute_capability: 9.0
