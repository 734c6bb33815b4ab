# Every launch goes into the reservation, or does not happen.
type: fleet
name: cluster
nodes: 0..2
placement: cluster
reservation: cr-0123456789abcdef0
idle_duration: 1h
resources: {gpu: "H100:8"}
tags: {team: pretraining}
