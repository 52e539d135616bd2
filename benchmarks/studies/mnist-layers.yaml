# Brosse et al.'s MNIST network, with each ensemble on the last layer and on the whole network.
extends: mnist
search:
  batch_size: 64
  sgld: &chain {lr: [0.001, 0.01, 0.1], batch_size: 64, samples: 20}
  sgd: *chain
  bootstrap: {lr: [0.001, 0.01, 0.1], batch_size: 64, samples: 10, epochs: 3}
  dropout: {lr: [0.001, 0.01, 0.1], batch_size: 64, dropout_rate: 0.1, epochs: 15}
