"""Boxes, objects, tiles and places on the map. It imports nothing else of mmrs.

Coordinates are continuous: (0, 0) is the outer corner of the first pixel, and y runs down. An
affine map is a (3, 3) matrix that acts on columns of x, y and 1.
"""

from mmrs.geometry.affine import map_points, rotation, scaling, translation
from mmrs.geometry.boxes import Boxes
from mmrs.geometry.georeference import WGS84, CoordinateError, Georeference, reproject
from mmrs.geometry.objects import Objects
from mmrs.geometry.rotated import RotatedBoxes
