# What sex is worth as an input, on all 12,611 X-rays.
data:
  task: regression
  labels: boneage-training-dataset.csv
  images: boneage-training-dataset.zip
  image: id
  target: boneage
  unit: months
  size: 64
variants:
  output: ppgp
  setup:
    plain: {}
    with_sex: {inputs: [male]}
protocol: {trials: 1, folds: 1, calibrate: true}
