title: "MHLDet, Table 6: lightweight detectors on SIMD"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP75, AP, APs, APm, APl, params, gflops, fps]
counts: papers
compare: [YOLOv7-tiny, MHLDet]
notes:
  - >-
    The published FLOPs mix conventions. Unless a row's note says otherwise they are at 640,
    mostly with BatchNorm, which adds about 0.2.
rows:
  - name: FCOS
    config: fcos_r50_simd
    published: {AP50: 75.9, AP75: 67.2, AP: 56.4, APs: 5.9, APm: 47.4, APl: 61.2, params: 31.87,
                gflops: 201.9}
    note: >-
      The published FLOPs are MACs at 1024, which is 1.28 times GFLOPs at 640. Ours has a
      PyTorch-style ResNet, which costs 2% more than mmdet's Caffe-style one.
  - name: TOOD
    config: tood_r50_simd
    published: {AP50: 74.3, AP75: 68.8, AP: 57.1, APs: 12.3, APm: 49.4, APl: 63.3, params: 31.98,
                gflops: 188.7}
    note: >-
      The published parameters and FLOPs are for 80 classes, and the FLOPs are MACs at 1024.
  - name: PP-PicoDet-M
    config: picodet_m_simd
    published: {AP50: 72.9, AP75: 67.7, AP: 56.7, APs: 15.7, APm: 50.3, APl: 61.6, params: 3.43}
    note: >-
      Its authors start from a pretrained backbone, which is not available; it is trained from
      scratch here.
  - name: YOLOX-S
    config: yolox_s_simd
    published: {AP50: 80.3, AP75: 74.8, AP: 62.7, APs: 12.2, APm: 59.5, APl: 67.8, params: 8.94,
                gflops: 68.5}
    note: >-
      The published FLOPs are at 1024, which is 2.56 times those at 640.
  - name: YOLOv6-N
    config: yolov6_n_simd
    published: {AP50: 74.4, AP75: 69.0, AP: 58.5, APs: 8.2, APm: 49.3, APl: 63.1, params: 4.7,
                gflops: 11.4}
    note: >-
      The published parameters and FLOPs are those of YOLOv6's own README, for 80 classes.
  - name: YOLOv6-S
    config: yolov6_s_simd
    published: {AP50: 78.9, AP75: 73.1, AP: 62.7, APs: 8.5, APm: 57.8, APl: 69.2, params: 18.5,
                gflops: 45.3}
    note: >-
      The published parameters and FLOPs are those of YOLOv6's own README, for 80 classes.
  - name: YOLOv8-N
    config: yolov8_n_simd
    published: {AP50: 81.6, AP: 65.9, params: 3.01, gflops: 8.2}
  - name: YOLO-HR-N
    published: {AP50: 83.0, AP: 64.0, params: 3.34, gflops: 4.4}
    note: >-
      Not reproduced: the model has no open specification.
  - name: YOLOv5-N6
    config: yolov5_n6_simd
    note: >-
      Not in the paper. It is the open model nearest to YOLO-HR-N in size and cost.
  - name: RetinaNet
    config: retinanet_r50_simd
    published: {AP50: 71.7, AP75: 65.5, AP: 55.4, APs: 5.4, APm: 47.7, APl: 61.5, params: 36.39,
                gflops: 215.5}
    note: >-
      The published FLOPs are MACs at 1024, which is 1.28 times GFLOPs at 640.
  - name: YOLOv5-N
    config: yolov5_n_simd
    published: {AP50: 75.7, AP75: 69.3, AP: 57.9, APs: 15.1, APm: 49.6, APl: 62.0, params: 1.78,
                gflops: 4.3}
  - name: YOLOv5-S
    config: yolov5_s_simd
    published: {AP50: 82.8, AP75: 74.9, AP: 64.4, APs: 11.2, APm: 61.9, APl: 68.0, params: 7.06,
                gflops: 16.1}
  - name: YOLOv7-tiny
    config: yolov7_tiny_simd
    published: {AP50: 82.3, AP75: 75.4, AP: 64.2, APs: 19.3, APm: 59.5, APl: 70.8, params: 6.05,
                gflops: 13.3}
    note: >-
      The published row has COCO's anchors. The measured one has K-Means++ anchors, like every
      anchor-based row; Table 3 measures the difference.
  - name: MHLDet
    config: mhldet_simd
    baseline: YOLOv7-tiny
    published: {AP50: 84.7, AP75: 78.3, AP: 66.8, APs: 20.1, APm: 61.9, APl: 72.1, params: 5.28,
                gflops: 12.2}
