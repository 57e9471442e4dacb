title: "MHLDet, Table 3: K-Means++ anchors on SIMD"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP, params, gflops, fps]
counts: papers
compare: [YOLOv7-tiny (COCO anchors), YOLOv7-tiny (K-Means++)]
notes:
  - >-
    The published GFLOPs include BatchNorm, which adds about 0.2.
rows:
  - name: YOLOv7-tiny (COCO anchors)
    config: yolov7_tiny_coco_anchors_simd
    published: {AP50: 82.3, AP: 64.2, params: 6.05, gflops: 13.3}
  - name: YOLOv7-tiny (K-Means++)
    config: yolov7_tiny_simd
    baseline: YOLOv7-tiny (COCO anchors)
    published: {AP50: 82.7, AP: 64.8, params: 6.05, gflops: 13.3}
