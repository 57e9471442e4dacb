"""Backbones."""

from .efficient_rep import ChannelsLastEfficientRep
from .lcnet import LCNet
from .mhldet import MHLDetBackbone
from .resnet import PretrainedResNet
from .scm_yolo import SCMYOLOBackbone
from .spd_yolo import SPDYOLOBackbone
from .timm_backbone import TimmBackbone
from .yolov10 import YOLOv10Backbone
