"""YOLOv8's head layers, with box distances computed in fp32."""

from mmyolo.models import YOLOv8HeadModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..boxes import expected_distances
from ..precision import widen


@MODELS.register_module()
class FullPrecisionYOLOv8HeadModule(YOLOv8HeadModule):
    """mmyolo's takes the bins' expectation with a matrix product, which autocast would round."""

    def forward_single(self, x: Tensor, cls_pred: nn.Module, reg_pred: nn.Module) -> tuple:
        bins = widen(reg_pred(x)).permute(0, 2, 3, 1).unflatten(3, (4, self.reg_max))
        outputs = cls_pred(x), expected_distances(bins).permute(0, 3, 1, 2)
        return (*outputs, bins.flatten(1, 2)) if self.training else outputs
