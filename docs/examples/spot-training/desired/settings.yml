type: settings
name: spot-training
state: git
backends:
  aws: {regions: [us-east-1], ssh_from: [203.0.113.0/24]}
budget: {hourly: 10}
