description: >-
  Wu et al.'s grid on lesion boxes in CT. Get DL_info.csv and the unpacked Images_png from
  nihcc.app.box.com/v/DeepLesion; --data is their folder. With LesaNet's text_mined_labels_171_and_split.json
  beside them, only lung lesions are used.
extends: bone-age
data:
  task: box
  reader: deep-lesion
  options: {tag: lung}
  labels: DL_info.csv
  images: Images_png
  window: [-1000, 400]
  unit: null
  augment: {flip: true, rotate: 0, crop: 0.8984, probability: 0.2}
  subgroups: [Patient_gender]
search:
  lr: {low: 1e-5, high: 1e-3, log: true, default: 1e-4}
