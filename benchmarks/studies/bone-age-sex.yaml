# What sex is worth as an input, under the fast recipe.
extends: bone-age-resnet18.yaml
recipe: fast
variants:
  setup:
    with_sex: {}
    plain: {inputs: []}
search: {epochs: 12}
protocol: {calibrate: true}
