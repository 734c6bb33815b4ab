type: dev-environment
name: notebook
ide: vscode
ports: [8888]
inactivity_duration: 2h
resources: {gpu: 1..}
---
type: task
name: nightly-eval
schedule: {cron: "0 2 * * *"}
priority: 50
repos: ["..:/code"]
working_dir: /code
commands:
  - python -m evaluation --data /data
volumes: ["/mnt/datasets:/data"]
max_duration: 4h
resources: {gpu: 2..}
