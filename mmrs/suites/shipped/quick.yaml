title: "MHLDet, its base model, YOLOv8-N and MHLDet+"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP75, AP, precision, recall, params, gflops, fps, latency]
compare: [YOLOv7-tiny, MHLDet]
rows:
  - name: YOLOv7-tiny
    config: yolov7_tiny_simd
  - name: MHLDet
    config: mhldet_simd
    baseline: YOLOv7-tiny
  - name: YOLOv8-N
    config: yolov8_n_simd
    baseline: YOLOv7-tiny
  - name: MHLDet+
    config: mhldet_plus_simd
    baseline: MHLDet
