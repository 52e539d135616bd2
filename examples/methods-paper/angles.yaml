extends: methods.yaml
data: {task: regression, reader: digit-angles, unit: degrees}
