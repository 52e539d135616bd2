# Trains on the digits 0 to 4. The test images of the others are the outliers.
extends: mnist-layers.yaml
data:
  ood: {classes: [5, 6, 7, 8, 9]}
protocol: {trials: 1}
search:
  sgld: &rate {lr: 0.01}
  sgd: *rate
  bootstrap: *rate
  dropout: *rate
