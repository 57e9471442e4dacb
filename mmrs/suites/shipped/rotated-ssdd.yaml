title: "Rotated boxes on SSDD"
columns: [AP50, AP75, AP, params, gflops, fps, latency]
compare: [MHLDet+, SCM-YOLO+]
rows:
  - name: Rotated RetinaNet R50
    published: {AP50: 85.6}
    note: "From HsLOL/Rotation-RetinaNet-PyTorch: 512 px, with augmentation."
  - name: YOLOv7-OBB
    published: {AP50: 95.22}
    note: "From Egrt/yolov7-obb: 640 px, on its own validation list."
  - name: MHLDet+
    config: mhldet_plus_rotated_ssdd
  - name: SCM-YOLO+
    config: scm_yolo_plus_rotated_ssdd
notes:
  - "Measured by polygon IoU under COCO's rules, on the official test list."
