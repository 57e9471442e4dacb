title: "Whether the papers' models learn: each against its baseline, in runs that a CPU can finish"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP75, AP, params, gflops]
compare: [YOLOv7-tiny, MHLDet]
rows:
  - name: YOLOv7-tiny, 30 epochs
    config: yolov7_tiny_simd
    options: {img_scale: 256, train_cfg.max_epochs: 30}
  - name: MHLDet, 30 epochs
    config: mhldet_simd
    options: {img_scale: 256, train_cfg.max_epochs: 30}
    baseline: YOLOv7-tiny, 30 epochs
  - name: MHLDet+, 30 epochs
    config: mhldet_plus_simd
    options: {img_scale: 256, train_cfg.max_epochs: 30}
    baseline: MHLDet, 30 epochs
  - name: YOLOv7-tiny
    config: yolov7_tiny_simd
    options: {img_scale: 256}
  - name: MHLDet
    config: mhldet_simd
    options: {img_scale: 256}
    baseline: YOLOv7-tiny
  - name: MHLDet+
    config: mhldet_plus_simd
    options: {img_scale: 256}
    baseline: MHLDet
  - name: YOLOv5-S
    config: yolov5_s_simd
    options: {img_scale: 256, train_cfg.max_epochs: 100}
  - name: SCM-YOLO
    config: scm_yolo_simd
    options: {img_scale: 256, train_cfg.max_epochs: 100}
    baseline: YOLOv5-S
