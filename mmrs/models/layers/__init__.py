"""Blocks that the backbones, necks and heads are made of."""

from .mhldet import CACL, PBL, SPPE, VNFE, SimAM
from .scm_yolo import CBCC, MAGI, MLCA, SPID, Concat
