title: "MHLDet, Table 8: ablation on SIMD"
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, precision, recall, params, gflops, fps]
counts: papers
modules: [SimAM, VNFE, SPPE, CACL]
compare: [Baseline, G (MHLDet)]
notes:
  - >-
    The published GFLOPs include BatchNorm, which adds about 0.2.
rows:
  - name: Baseline
    config: yolov7_tiny_simd
    published: {AP50: 82.3, precision: 77.3, recall: 79.5, params: 6.05, gflops: 13.3}
    note: >-
      The published row has COCO's anchors. The measured one has K-Means++ anchors, like every
      anchor-based row; Table 3 measures the difference.
  - name: A (SimAM)
    config: mhldet_simam_simd
    uses: [SimAM]
    baseline: Baseline
    published: {AP50: 83.6, precision: 84.1, recall: 78.6, params: 6.05, gflops: 13.3}
  - name: B (VNFE)
    config: mhldet_vnfe_simd
    uses: [VNFE]
    baseline: Baseline
    published: {AP50: 83.7, precision: 76.4, recall: 82.7, params: 4.96, gflops: 11.9}
  - name: C (SPPE)
    config: mhldet_sppe_simd
    uses: [SPPE]
    baseline: Baseline
    published: {AP50: 83.7, precision: 76.6, recall: 82.7, params: 6.09, gflops: 13.4}
    note: >-
      The paper has the parameters and FLOPs of rows C and D swapped, as its rows E to G show.
      They are quoted as printed.
  - name: D (CACL)
    config: mhldet_cacl_simd
    uses: [CACL]
    baseline: Baseline
    published: {AP50: 83.4, precision: 77.2, recall: 82.0, params: 6.33, gflops: 13.5}
    note: >-
      The paper has the parameters and FLOPs of rows C and D swapped, as its rows E to G show.
      They are quoted as printed.
  - name: E (SimAM + VNFE)
    config: mhldet_simam_vnfe_simd
    uses: [SimAM, VNFE]
    baseline: B (VNFE)
    published: {AP50: 84.1, precision: 76.3, recall: 83.8, params: 4.96, gflops: 11.9}
  - name: F (SimAM + VNFE + SPPE)
    config: mhldet_simam_vnfe_sppe_simd
    uses: [SimAM, VNFE, SPPE]
    baseline: E (SimAM + VNFE)
    published: {AP50: 84.4, precision: 77.6, recall: 82.4, params: 5.24, gflops: 12.1}
  - name: G (MHLDet)
    config: mhldet_simd
    uses: [SimAM, VNFE, SPPE, CACL]
    baseline: F (SimAM + VNFE + SPPE)
    published: {AP50: 84.7, precision: 77.1, recall: 82.5, params: 5.28, gflops: 12.2}
