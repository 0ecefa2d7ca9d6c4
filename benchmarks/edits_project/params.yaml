rate: 2
steps: 3
