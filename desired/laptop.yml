# This machine, split into blocks so that tasks can share it.
type: fleet
name: laptop
backends: [local]
nodes: 1
blocks: auto
