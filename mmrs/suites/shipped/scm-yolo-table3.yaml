title: "SCM-YOLO, Table 3: cost and speed, with 8 classes"
columns: [gflops, params, fps]
counts: papers
notes:
  - >-
    The published FPS come with no device, precision or batch size. Compare ratios between rows
    only.
rows:
  - name: YOLOv5-S
    config: yolov5_s_aitod
    published: {gflops: 15.8, params: 7.023, fps: 136}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: YOLOv8-S
    config: yolov8_s_aitod
    published: {gflops: 28.5, params: 11.172, fps: 133}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: YOLOv10s
    config: yolov10_s_aitod
    published: {gflops: 24.5, params: 8.071, fps: 96}
  - name: SPD-YOLO
    config: spd_yolo_aitod
    published: {gflops: 33.1, params: 8.536, fps: 138}
    note: >-
      The published parameter count is not that of the model with 8 classes.
  - name: SCM-YOLO
    config: scm_yolo_aitod
    published: {gflops: 42.7, params: 7.895, fps: 78}
    note: >-
      No layout that fits the published parameters reaches the published GFLOPs.
  - name: SCM-YOLO-lite
    config: scm_yolo_lite_aitod
    note: >-
      Not in the paper. This layout matches SCM-YOLO's published FLOPs rather than its parameters.
