# One block for each GPU, so that several people can share the machine.
type: fleet
name: rack
blocks: auto
ssh_config:
  user: ml
  identity_file: ~/.ssh/id_ed25519
  hosts: [gpu1.example.com]
