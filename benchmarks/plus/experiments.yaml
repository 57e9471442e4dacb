title: The experiments behind MHLDet+ and SCM-YOLO+
columns: [AP50, AP]
rows:
  - name: MHLDet, half width
    config: experiments/half_mhldet.py
  - name: Anchor-free head
    config: experiments/head.py
    baseline: MHLDet, half width
  - name: AdamW at 0.002
    config: experiments/adamw_slow.py
    baseline: Anchor-free head
  - name: Muon at 0.002
    config: experiments/muon_slow.py
    baseline: AdamW at 0.002
  - name: Stride 4
    config: experiments/stride4.py
    baseline: Muon at 0.002
  - name: Grown boxes
    config: experiments/grown_boxes.py
    baseline: Stride 4
  - name: Narrow scale
    config: experiments/narrow_scale.py
    baseline: Grown boxes
  - name: Rate 0.01
    config: experiments/rate.py
    baseline: Narrow scale
  - name: Aimed mosaic
    config: experiments/aimed.py
    baseline: Rate 0.01
  - name: Symmetries
    config: experiments/symmetries.py
    baseline: Aimed mosaic
  - name: Rate 0.03
    config: experiments/higher_rate.py
    baseline: Aimed mosaic
  - name: Box weight 2
    config: experiments/box_weight.py
    baseline: Aimed mosaic
  - name: Mosaic off late, windowed average
    config: experiments/late_plain_images.py
    baseline: Symmetries
  - name: Without Muon
    config: experiments/without_muon.py
    baseline: Symmetries
  - name: Without stride 4
    config: experiments/without_stride4.py
    baseline: Symmetries
  - name: Without narrow scale
    config: experiments/without_narrow_scale.py
    baseline: Symmetries
  - name: SCM-YOLO, quarter width
    config: experiments/quarter_scm_yolo.py
  - name: SCM-YOLO+, quarter width
    config: experiments/quarter_scm_yolo_plus.py
    baseline: SCM-YOLO, quarter width
