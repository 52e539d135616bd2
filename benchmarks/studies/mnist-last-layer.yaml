# The same network as in mnist-layers.yaml, with the wider search that last layers can afford.
extends: mnist
plugins: [last_sample.py]
variants: {layers: 1}
search:
  batch_size: 64
  sgld: &chain {lr: {low: 1e-3, high: 0.5, log: true}, samples: [30, 100]}
  sgd: *chain
  bootstrap: {lr: {low: 1e-3, high: 0.5, log: true}, samples: 10, epochs: [10, 30]}
  dropout: {lr: {low: 1e-3, high: 0.5, log: true}, dropout_rate: [0.02, 0.1, 0.3], epochs: [10, 30]}
protocol: {trials: 8}
