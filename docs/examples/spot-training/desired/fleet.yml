# No machine exists, or costs anything, until a run needs one.
type: fleet
name: spot
nodes: 0..2
spot_policy: spot
idle_duration: 5m
resources: {gpu: "A10G,L4:1"}
