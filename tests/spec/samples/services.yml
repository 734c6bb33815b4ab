type: service
name: chat
image: ghcr.io/acme/serve:2
registry_auth: {username: acme, password: "${{ secrets.REGISTRY }}"}
env: [API_KEY, MODE=fast]
port: 8000
model: acme/chat-8b
depends_on: [fit]
auth: false
probes:
  - url: /health
    interval: 30s
    headers: [{name: Authorization, value: "Bearer ${{ env.API_KEY }}"}]
groups:
  - {name: big, replicas: 2, resources: {gpu: 80GB}}
  - {replicas: 1, spot_policy: spot}
---
type: dev-environment
name: desk
ide: vscode
init: [pip install ipython]
inactivity_duration: 2h
instances: [{fleet: lab, instance: 0}]
utilization_policy: {min_gpu_utilization: 10, time_window: 1h}
