title: "SCM-YOLO, Table 4: accuracy on SIMD"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP, recall, precision, params, gflops, fps]
counts: papers
compare: [YOLOv5-S, SCM-YOLO]
rows:
  - name: YOLOv5-S
    config: yolov5_s_simd
    published: {AP50: 81.450, AP: 64.784, recall: 78.347, precision: 80.754, params: 7.061}
    note: >-
      The same run serves MHLDet's Table 6, whose paper gives it an AP50 of 82.8.
  - name: YOLOv8-S
    config: yolov8_s_simd
    published: {AP50: 82.213, AP: 64.928, recall: 81.670, precision: 77.628, params: 11.141}
  - name: YOLOv10s
    config: yolov10_s_simd
    published: {AP50: 81.061, AP: 64.859, recall: 78.386, precision: 76.714, params: 8.077}
  - name: SPD-YOLO
    config: spd_yolo_simd
    published: {AP50: 82.081, AP: 64.055, recall: 80.317, precision: 76.543, params: 8.596}
  - name: SCM-YOLO
    config: scm_yolo_simd
    baseline: YOLOv5-S
    published: {AP50: 83.158, AP: 65.402, recall: 81.866, precision: 78.735, params: 7.690}
    note: >-
      The published count with 15 classes is below the one with 8, so it comes from another
      revision of the model.
  - name: SCM-YOLO-lite
    config: scm_yolo_lite_simd
    note: >-
      Not in the paper. This layout matches SCM-YOLO's published FLOPs rather than its parameters.
