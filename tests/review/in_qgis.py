"""What a user does in QGIS, run by the Python that has it: in_qgis.py JOB.json.

The job names a `step` and its arguments, and the step's findings are printed as JSON.
"""

import json
import subprocess
import sys
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsGeometry,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
    QgsVectorLayerUtils,
    edit,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor


def opened(path, name):
    """With the style that the file holds, as when it is dragged onto the map."""
    layer = QgsVectorLayer(f"{path}|layername={name}", name, "ogr")
    assert layer.isValid(), name
    return layer


def render(layers, extent, picture):
    """Save a map, and return its labels."""
    settings = QgsMapSettings()
    settings.setLayers(layers)
    settings.setDestinationCrs(layers[0].crs())
    settings.setBackgroundColor(QColor("black"))
    settings.setOutputSize(QSize(1080, 840))
    settings.setExtent(QgsRectangle(*extent))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(picture)
    return [label.labelText for label in job.takeLabelingResults().allLabels()]


def check_plots(path, count, objects, command):
    """Draw the true boxes in the first plots and on every screen, and tick them."""
    detections = opened(path, "detections")
    boxes = [QgsGeometry.fromRect(QgsRectangle(*box)) for box in objects]
    for name, wanted in (("plots", f"number <= {count}"), ("plots_screened", "screen > 0")):
        plots = opened(path, name)
        with edit(detections):
            for plot in plots.getFeatures(wanted):
                ground = plot.geometry()
                for old in list(detections.getFeatures(ground.boundingBox())):
                    if ground.contains(old.geometry().centroid()):
                        detections.deleteFeature(old.id())
                for box in (box for box in boxes if ground.contains(box.centroid())):
                    # As the digitising tool makes it, with the form's defaults.
                    detections.addFeature(QgsVectorLayerUtils.createFeature(detections, box))
        with edit(plots):
            for plot in list(plots.getFeatures(wanted)):
                plots.changeAttributeValue(plot.id(), plots.fields().indexOf("checked"), True)
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    listed = QgsProviderRegistry.instance().querySublayers(path)
    return {"layers": [each.name() for each in listed], "said": ran.stdout + ran.stderr}


def look(path, names, extent, picture, image=None):
    layers = [opened(path, name) for name in names] + ([QgsRasterLayer(image)] if image else [])
    return {"labels": render(layers, extent, picture)}


def draw_box(path):
    """What the form holds for a new box, and whether QGIS would accept it so."""
    layer = opened(path, "detections")
    box = QgsVectorLayerUtils.createFeature(layer, QgsGeometry.fromRect(QgsRectangle(0, 0, 1, 1)))
    is_valid = QgsVectorLayerUtils.validateAttribute(layer, box, layer.fields().indexOf("class"))[0]
    return {"class": box["class"] or None, "is_valid": is_valid}


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    job = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps(globals()[job.pop("step")](**job)), flush=True)
