type: task
name: hello
commands:
  - echo "Hello from $DSTACK_RUN_NAME, with $DSTACK_GPUS_NUM GPUs on $(uname -sm)"
# Without these a task asks for 2 CPUs, 8 GB of memory and 100 GB of disk.
resources: {cpu: 1.., memory: 128MB.., disk: 1GB..}
