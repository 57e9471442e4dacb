"""Writers of one image's rotated boxes in each tool's format, and an oracle for their corners.

A shape is (class, centre x, centre y, width, height, degrees clockwise on screen).
"""

import json
import math
from xml.sax.saxutils import escape, quoteattr

import cv2
import numpy as np

WIDTH, HEIGHT = 200, 120


def corners(shape):
    """By OpenCV, from the top left corner before the turn."""
    _, x, y, width, height, degrees = shape
    upright = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2] + [x, y]
    return cv2.transform(upright[None], cv2.getRotationMatrix2D((x, y), -degrees, 1))[0]


def flat(shape):
    return corners(shape).ravel().tolist()


def tags(**values):
    return "".join(f"<{key}>{value}</{key}>" for key, value in values.items())


def upright(shape):
    _, x, y, width, height, _ = shape
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def voc(inner):
    def write(shapes):
        objects = (f"<object>{tags(name=escape(s[0]))}{inner(s)}</object>\n" for s in shapes)
        size = tags(size=tags(width=WIDTH, height=HEIGHT))
        return "a.xml", f"<annotation>{size}\n{''.join(objects)}</annotation>"

    return write


def numbered(shape):
    return dict(zip(["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"], flat(shape), strict=True))


def rolabelimg(s):
    return tags(robndbox=tags(cx=s[1], cy=s[2], w=s[3], h=s[4], angle=math.radians(s[5])))


def dior(s):
    places = ("left_top", "right_top", "right_bottom", "left_bottom")
    keys = [f"{axis}_{place}" for place in places for axis in "xy"]
    return tags(robndbox=tags(**dict(zip(keys, flat(s), strict=True))))


def cvat_in_voc(s):
    box = tags(**dict(zip(("xmin", "ymin", "xmax", "ymax"), upright(s), strict=True)))
    return tags(bndbox=box, attributes=tags(attribute=tags(name="rotation", value=s[5])))


def hrsc(shapes):
    def one(s):
        x1, y1, x2, y2 = *corners(s).min(0), *corners(s).max(0)
        turned = tags(
            mbox_cx=s[1], mbox_cy=s[2], mbox_w=s[3], mbox_h=s[4], mbox_ang=math.radians(s[5])
        )
        box = tags(box_xmin=x1, box_ymin=y1, box_xmax=x2, box_ymax=y2)
        return tags(HRSC_Object=tags(Class_ID=escape(s[0])) + box + turned)

    return "a.xml", tags(HRSC_Image=tags(HRSC_Objects="\n".join(map(one, shapes))))


def cvat_box(s, more):
    keys = zip(("xtl", "ytl", "xbr", "ybr", "rotation"), (*upright(s), s[5]), strict=True)
    return f"<box {more} " + " ".join(f'{key}="{value}"' for key, value in keys) + "/>\n"


def cvat(shapes):
    boxes = "".join(cvat_box(s, f"label={quoteattr(s[0])}") for s in shapes)
    image = f'<image id="0" name="a.png" width="{WIDTH}" height="{HEIGHT}">\n{boxes}</image>'
    return "annotations.xml", f"<annotations><version>1.1</version><meta/>{image}</annotations>"


def coco(shapes):
    names = sorted({s[0] for s in shapes})
    annotations = [
        {
            "image_id": 1,
            "category_id": names.index(s[0]),
            "bbox": [*upright(s)[:2], *s[3:5]],
            "attributes": {"rotation": s[5]},
        }
        for s in shapes
    ]
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "annotations": annotations,
    }
    return "labels.json", json.dumps(content)


def labelme(kind):
    def write(shapes):
        entries = [
            {"label": s[0], "points": corners(s).tolist(), "shape_type": kind} for s in shapes
        ]
        content = {
            "shapes": entries,
            "imagePath": "a.png",
            "imageWidth": WIDTH,
            "imageHeight": HEIGHT,
        }
        return "a.json", json.dumps(content)

    return write


def studio_regions(shapes):
    """Label Studio turns a box about its first corner."""
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    for s in shapes:
        (x, y), (width, height) = np.array([corners(s)[0], s[3:5]]) / [WIDTH, HEIGHT] * 100
        box = {"x": x, "y": y, "width": width, "height": height, "rotation": s[5]}
        yield size, {**box, "rectanglelabels": [s[0]]}


def label_studio(shapes):
    result = [{**size, "type": "rectanglelabels", "value": v} for size, v in studio_regions(shapes)]
    task = {"data": {"image": "/data/upload/3/0c9f12ab-a.png"}, "annotations": [{"result": result}]}
    return "export.json", json.dumps([task])


def label_studio_min(shapes):
    regions = [size | value for size, value in studio_regions(shapes)]
    task = {"image": "/data/local-files/?d=set/a.png", "annotation_id": 1, "label": regions}
    return "export.json", json.dumps([task])


def table(header, cells):
    def write(shapes):
        rows = (f'a.png,{cells(s)},"{s[0]}"\n' for s in shapes)
        return "labels.csv", f"image_id,{header},class\n" + "".join(rows)

    return write


def wkt(s):
    ring = ", ".join(f"{x} {y}" for x, y in corners(s)[[0, 1, 2, 3, 0]])
    return f'"POLYGON (({ring}))"'


def dota(shapes):
    return "a.txt", "".join(f"{' '.join(map(str, flat(s)))} {s[0]} 0\n" for s in shapes)


ROTATED = {
    "rolabelimg": voc(rolabelimg),
    "dior": voc(dior),
    "ssdd": voc(lambda s: tags(rotated_bndbox=tags(rotated_bbox_theta=12, **numbered(s)))),
    "cvat_in_voc": voc(cvat_in_voc),
    "hrsc": hrsc,
    "cvat": cvat,
    "cvat_in_coco": coco,
    "anylabeling": labelme("rotation"),
    "labelme": labelme("polygon"),
    "label_studio": label_studio,
    "label_studio_min": label_studio_min,
    "csv_corners": table("x1,y1,x2,y2,x3,y3,x4,y4", lambda s: ",".join(map(str, flat(s)))),
    "csv_list": table("geometry", lambda s: f'"{[tuple(p) for p in corners(s).tolist()]}"'),
    "csv_wkt": table("geometry", wkt),
    "dota": dota,
}


def xview(shapes):
    properties = [
        {"image_id": "a.png", "type_id": 17, "bounds_imcoords": ",".join(map(str, upright(s)))}
        for s in shapes
    ]
    features = [{"type": "Feature", "geometry": None, "properties": each} for each in properties]
    return "xView_train.geojson", json.dumps({"type": "FeatureCollection", "features": features})


def lines(pattern):
    def write(shapes):
        return "a.txt", "".join(pattern.format(*upright(s), *s[3:5]) + "\r\n" for s in shapes)

    return write


# Each with the one class that it writes.
UPRIGHT = {
    "xview": (xview, "17"),
    "visdrone": (lines("{0},{1},{4},{5},1,4,0,1,"), "car"),
    "nwpu": (lines("({0},{1}),( {2}, {3}),8 "), "harbor"),
}
