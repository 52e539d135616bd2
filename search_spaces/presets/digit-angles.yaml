description: The rotation of scikit-learn's handwritten digits. No download.
data:
  task: regression
  reader: digit-angles
  unit: degrees
  subgroups: [digit]
variants:
  backbone: mlp
  output: [linear, svgp, ppgp]
search:
  svgp: {inducing_points: 64}
  ppgp: {inducing_points: 64}
protocol: {trials: 3, folds: 5, test_share: 0.2}
