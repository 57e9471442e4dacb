# YOLOv8's and YOLOv10's recipe, for 300 epochs in place of 500. The last 10 have no mosaic.
_base_ = "yolov5.py"

augmentation = dict(mosaic_until=290 / 300)
