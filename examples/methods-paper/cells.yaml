extends: methods.yaml
data: {task: regression, reader: cells, image: id, target: cells, unit: cells}
