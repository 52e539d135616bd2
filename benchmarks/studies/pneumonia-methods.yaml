# Outputs and ensembles under corruption, at their default settings: run it, then `study test RUN --corrupt`.
data:
  task: classification
  arrays: pneumoniamnist.npz
  positive: pneumonia
  classes: {0: normal, 1: pneumonia}
variants:
  - output: [linear, svgp, sngp]
  - ensemble: [swag, deep]
search:
  deep: {samples: 3}
protocol: {trials: 1, folds: 3, calibrate: true}
