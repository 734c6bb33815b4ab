type: settings
name: shared-host
default_image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
