# Three outputs on all 12,611 X-rays, at their default settings. --data is the folder of the download.
recipe: classic
data:
  task: regression
  labels: boneage-training-dataset.csv
  images: boneage-training-dataset.zip
  image: id
  target: boneage
  unit: months
  size: 64
  augment: {flip: true}
  subgroups: [male]
variants:
  backbone: small_cnn
  output: [linear, svgp, ppgp]
protocol: {trials: 1, folds: 1}
