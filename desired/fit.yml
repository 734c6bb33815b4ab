type: task
name: fit
depends_on: [hello]
files: [fit.awk]
env:
  STEPS: 200
commands:
  - awk -v steps="$STEPS" -f fit.awk
max_duration: 5m
resources: {cpu: 1.., memory: 128MB.., disk: 1GB..}
