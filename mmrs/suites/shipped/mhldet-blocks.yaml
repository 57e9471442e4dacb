title: "Whether MHLDet's blocks help: VNFE alone, and all four, against YOLOv7-tiny at 256 px"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, AP75, AP, params, gflops]
modules: [SimAM, VNFE, SPPE, CACL]
compare: [YOLOv7-tiny, MHLDet]
rows:
  - name: YOLOv7-tiny
    config: yolov7_tiny_simd
    options: {img_scale: 256, train_cfg.max_epochs: 100}
  - name: VNFE alone
    config: mhldet_vnfe_simd
    options: {img_scale: 256, train_cfg.max_epochs: 100}
    uses: [VNFE]
    baseline: YOLOv7-tiny
  - name: MHLDet
    config: mhldet_simd
    options: {img_scale: 256, train_cfg.max_epochs: 100}
    uses: [SimAM, VNFE, SPPE, CACL]
    baseline: YOLOv7-tiny
