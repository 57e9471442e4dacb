title: "SCM-YOLO, Table 2: accuracy on AI-TOD"
full_data: {name: AI-TOD, format: aitod, train: 19462, test: 8574}
columns: [AP50, AP, recall, precision, params, gflops, fps]
counts: papers
compare: [YOLOv5-S, SCM-YOLO]
notes:
  - >-
    The paper does not use AI-TOD's official split, but 19,462 training and 8,574 test images. Its
    figures are not comparable with figures on the official split.
rows:
  - name: YOLOv5-S
    config: yolov5_s_aitod
    published: {AP50: 58.567, AP: 23.352, recall: 57.518, precision: 71.527, params: 7.023}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: YOLOv8-S
    config: yolov8_s_aitod
    published: {AP50: 58.760, AP: 26.910, recall: 55.823, precision: 67.176, params: 11.172}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: YOLOv10s
    config: yolov10_s_aitod
    published: {AP50: 50.020, AP: 22.930, recall: 48.850, precision: 62.009, params: 8.071}
  - name: SPD-YOLO
    config: spd_yolo_aitod
    published: {AP50: 58.090, AP: 23.220, recall: 59.031, precision: 67.392, params: 8.536}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: SCM-YOLO
    config: scm_yolo_aitod
    baseline: YOLOv5-S
    published: {AP50: 64.053, AP: 27.283, recall: 60.046, precision: 73.443, params: 7.895}
  - name: SCM-YOLO-lite
    config: scm_yolo_lite_aitod
    note: >-
      Not in the paper. This layout matches SCM-YOLO's published FLOPs rather than its parameters.
