title: "MHLDet, Table 7: detectors on UCAS-AOD"
full_data: {name: UCAS-AOD, format: ucas_aod, train: 1057, test: 151}
columns: [APs, APm, APl, AP50, params, gflops, fps]
compare: [YOLOv7-tiny, MHLDet]
notes:
  - >-
    The paper's random 7:2:1 split is not published. Ours has the same sizes, but not the same
    images.
rows:
  - name: YOLOv5-N
    config: yolov5_n_ucas_aod
    published: {APs: 17.2, APm: 54.5, APl: 50.1, AP50: 95.9}
  - name: YOLOv6-N
    config: yolov6_n_ucas_aod
    published: {APs: 11.4, APm: 53.8, APl: 44.2, AP50: 93.63}
  - name: YOLOv6-S
    config: yolov6_s_ucas_aod
    published: {APs: 9.5, APm: 57.4, APl: 49.1, AP50: 94.9}
  - name: YOLOv7-tiny
    config: yolov7_tiny_ucas_aod
    published: {APs: 18.2, APm: 57.4, APl: 48.2, AP50: 95.4}
  - name: MHLDet
    config: mhldet_ucas_aod
    baseline: YOLOv7-tiny
    published: {APs: 23.8, APm: 57.6, APl: 52.1, AP50: 96.4}
