description: The rotation of scikit-learn's handwritten digits. No download.
data:
  task: regression
  reader: digit-angles
  unit: degrees
  subgroups: [digit]
variants:
  backbone: small_cnn
  output: [linear, svgp, ppgp]
search:
  epochs: 8
  svgp: {inducing_points: 64}
  ppgp: {inducing_points: 64}
protocol: {trials: 3, folds: 3, test_share: 0.2}
