title: "Rotated boxes on DOTA-v1.0"
size: 1024
columns: [AP50, AP75, AP, params, gflops, fps, latency]
compare: [MHLDet+, SCM-YOLO+]
rows:
  - name: RTMDet-R tiny
    published: {AP50: 75.36, AP75: 50.64, AP: 47.37, params: 4.88, gflops: 20.45}
    note: "From mmrotate's model zoo, with FLOPs as it counts them."
  - name: RTMDet-R s
    published: {AP50: 76.93, AP75: 50.59, AP: 48.16, params: 8.86, gflops: 37.62}
    note: "From mmrotate's model zoo, with FLOPs as it counts them."
  - name: PP-YOLOE-R s
    published: {AP50: 73.82, params: 8.09, gflops: 43.46}
    note: "From PaddleDetection's model zoo, with FLOPs as it counts them."
  - name: MHLDet+
    config: mhldet_plus_rotated_dota
  - name: SCM-YOLO+
    config: scm_yolo_plus_rotated_dota
notes:
  - "Published figures are the evaluation server's, on the test set: 11 points, 1024 px tiles at one scale, from ImageNet weights."
  - "Measured figures are the devkit's protocol on the labelled images held out here, so the two do not compare. Submit mmrs predict's .zip for one that does."
