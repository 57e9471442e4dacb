"""Blocks that the backbones, necks and heads are made of."""

from .mhldet import CACL, PBL, SPPE, VNFE, SimAM

__all__ = ["CACL", "PBL", "SPPE", "VNFE", "SimAM"]
