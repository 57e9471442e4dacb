title: "Rotated boxes on UCAS-AOD"
columns: [AP50, AP75, AP, params, gflops, fps, latency]
compare: [MHLDet+, SCM-YOLO+]
rows:
  - name: S2ANet
    published: {AP50: 89.99}
    note: "ResNet-50."
  - name: DAL
    published: {AP50: 89.87}
    note: "ResNet-50."
  - name: Rotated RetinaNet
    published: {AP50: 87.57}
    note: "ResNet-50."
  - name: MHLDet+
    config: mhldet_plus_rotated_ucas_aod
  - name: SCM-YOLO+
    config: scm_yolo_plus_rotated_ucas_aod
notes:
  - "Published figures are from ming71/UCAS-AOD-benchmark: 800 px, on its 5:2:3 lists. It does not name its protocol."
  - "Measured on the same lists, by polygon IoU at 11 points."
