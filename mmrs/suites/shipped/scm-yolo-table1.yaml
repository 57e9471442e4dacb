title: "SCM-YOLO, Table 1: ablation on AI-TOD"
full_data: {name: AI-TOD, format: aitod, train: 19462, test: 8574}
columns: [AP50, AP, params, gflops, fps]
counts: papers
modules: [SPID, CBCC, MAGI]
compare: [Baseline, SCM-YOLO]
notes:
  - >-
    The paper does not use AI-TOD's official split, but 19,462 training and 8,574 test images. Its
    figures are not comparable with figures on the official split.
  - >-
    SCM-YOLO is reconstructed from the paper's equations and counts. The published counts are not
    additive, so no one set of modules matches every row.
rows:
  - name: Baseline
    config: scm_yolo_plain_aitod
    published: {AP50: 60.680, AP: 25.395, params: 5.407}
    note: >-
      This is not YOLOv5-S: it is wider, and detects at strides 4, 8 and 16.
  - name: SPID
    config: scm_yolo_spid_aitod
    uses: [SPID]
    baseline: Baseline
    published: {AP50: 61.621, AP: 25.380, params: 5.699}
  - name: CBCC
    config: scm_yolo_cbcc_aitod
    uses: [CBCC]
    baseline: Baseline
    published: {AP50: 62.005, AP: 26.383, params: 5.446}
  - name: MAGI
    config: scm_yolo_magi_aitod
    uses: [MAGI]
    baseline: Baseline
    published: {AP50: 62.216, AP: 25.263, params: 7.346}
  - name: SPID + CBCC
    config: scm_yolo_spid_cbcc_aitod
    uses: [SPID, CBCC]
    baseline: SPID
    published: {AP50: 63.025, AP: 26.522, params: 5.765}
  - name: SPID + MAGI
    config: scm_yolo_spid_magi_aitod
    uses: [SPID, MAGI]
    baseline: SPID
    published: {AP50: 63.302, AP: 26.562, params: 7.665}
  - name: CBCC + MAGI
    config: scm_yolo_cbcc_magi_aitod
    uses: [CBCC, MAGI]
    baseline: CBCC
    published: {AP50: 63.523, AP: 26.493, params: 7.384}
  - name: SCM-YOLO
    config: scm_yolo_aitod
    uses: [SPID, CBCC, MAGI]
    baseline: SPID + CBCC
    published: {AP50: 64.053, AP: 27.283, params: 7.895}
