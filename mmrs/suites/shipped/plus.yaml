title: "MHLDet+ and SCM-YOLO+, against their originals"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP75, AP, precision, recall, params, gflops, fps, latency]
compare: [MHLDet, MHLDet+]
rows:
  - name: MHLDet
    config: mhldet_simd
  - name: MHLDet+
    config: mhldet_plus_simd
    baseline: MHLDet
  - name: SCM-YOLO
    config: scm_yolo_simd
  - name: SCM-YOLO+
    config: scm_yolo_plus_simd
    baseline: SCM-YOLO
