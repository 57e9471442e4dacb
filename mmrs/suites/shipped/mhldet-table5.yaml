title: "MHLDet, Table 5: AP50 of each class on SIMD"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [per_class, AP50, params, gflops, fps]
compare: [YOLOv7-tiny, MHLDet]
rows:
  - name: TOOD
    config: tood_r50_simd
    published: {AP50 car: 63.7, AP50 truck: 58.9, AP50 van: 57.2, AP50 longvehicle: 56.7,
                AP50 bus: 67.9, AP50 airliner: 83.0, AP50 propeller: 78.4, AP50 trainer: 78.5,
                AP50 chartered: 78.9, AP50 fighter: 76.5, AP50 other: 10.9, AP50 stairtruck: 24.1,
                AP50 pushbacktruck: 15.2, AP50 helicopter: 30.8, AP50 boat: 75.5, AP50: 74.3}
    note: >-
      The published per-class values average to this model's AP in Table 6, so they are AP over
      IoU 0.5 to 0.95. Do not compare them with AP50.
  - name: RetinaNet
    config: retinanet_r50_simd
    published: {AP50 car: 66.5, AP50 truck: 54.6, AP50 van: 57.9, AP50 longvehicle: 52.9,
                AP50 bus: 62.3, AP50 airliner: 84.7, AP50 propeller: 72.6, AP50 trainer: 76.6,
                AP50 chartered: 77.0, AP50 fighter: 84.6, AP50 other: 7.2, AP50 stairtruck: 21.6,
                AP50 pushbacktruck: 5.3, AP50 helicopter: 33.4, AP50 boat: 73.3, AP50: 71.7}
    note: >-
      The published per-class values average to this model's AP in Table 6, so they are AP over
      IoU 0.5 to 0.95. Do not compare them with AP50.
  - name: FCOS
    config: fcos_r50_simd
    published: {AP50 car: 69.5, AP50 truck: 58.2, AP50 van: 61.7, AP50 longvehicle: 52.5,
                AP50 bus: 59.9, AP50 airliner: 79.1, AP50 propeller: 70.7, AP50 trainer: 73.9,
                AP50 chartered: 72.1, AP50 fighter: 82.5, AP50 other: 16.2, AP50 stairtruck: 26.2,
                AP50 pushbacktruck: 9.1, AP50 helicopter: 42.0, AP50 boat: 72.5, AP50: 75.9}
    note: >-
      The published per-class values average to this model's AP in Table 6, so they are AP over
      IoU 0.5 to 0.95. Do not compare them with AP50.
  - name: YOLOv5-N
    config: yolov5_n_simd
    published: {AP50 car: 94.2, AP50 truck: 83.2, AP50 van: 84.5, AP50 longvehicle: 83.2,
                AP50 bus: 91.8, AP50 airliner: 96.3, AP50 propeller: 85.2, AP50 trainer: 95.2,
                AP50 chartered: 92.9, AP50 fighter: 88.8, AP50 other: 23.1, AP50 stairtruck: 44.6,
                AP50 pushbacktruck: 15.5, AP50 helicopter: 58.3, AP50 boat: 97.9, AP50: 75.7}
  - name: YOLOv5-S
    config: yolov5_s_simd
    published: {AP50 car: 94.4, AP50 truck: 85.2, AP50 van: 86.7, AP50 longvehicle: 83.4,
                AP50 bus: 92.7, AP50 airliner: 96.4, AP50 propeller: 94.8, AP50 trainer: 96.5,
                AP50 chartered: 96.3, AP50 fighter: 92.6, AP50 other: 33.8, AP50 stairtruck: 54.2,
                AP50 pushbacktruck: 47.7, AP50 helicopter: 88.9, AP50 boat: 98.4, AP50: 82.8}
  - name: YOLOv7-tiny
    config: yolov7_tiny_simd
    published: {AP50 car: 94.5, AP50 truck: 85.6, AP50 van: 86.2, AP50 longvehicle: 86.3,
                AP50 bus: 93.7, AP50 airliner: 97.6, AP50 propeller: 96.6, AP50 trainer: 95.9,
                AP50 chartered: 94.2, AP50 fighter: 99.5, AP50 other: 28.1, AP50 stairtruck: 50.5,
                AP50 pushbacktruck: 48.3, AP50 helicopter: 78.2, AP50 boat: 98.6, AP50: 82.3}
    note: >-
      The published row has COCO's anchors. The measured one has K-Means++ anchors, like every
      anchor-based row; Table 3 measures the difference.
  - name: MHLDet
    config: mhldet_simd
    published: {AP50 car: 94.7, AP50 truck: 85.7, AP50 van: 87.5, AP50 longvehicle: 87.2,
                AP50 bus: 94.7, AP50 airliner: 97.6, AP50 propeller: 96.1, AP50 trainer: 97.8,
                AP50 chartered: 95.8, AP50 fighter: 94.6, AP50 other: 30.1, AP50 stairtruck: 54.5,
                AP50 pushbacktruck: 58.8, AP50 helicopter: 96.8, AP50 boat: 98.9, AP50: 84.7}
