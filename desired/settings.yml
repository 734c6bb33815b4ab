type: settings
name: example
