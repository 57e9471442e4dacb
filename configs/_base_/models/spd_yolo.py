# YOLOv5-S with space to depth in place of every strided convolution.
_base_ = "yolov5_s.py"

model = dict(backbone=dict(type="SPDYOLOBackbone"), neck=dict(type="SPDYOLONeck"))
