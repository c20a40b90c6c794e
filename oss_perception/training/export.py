"""The inference graph: bytes in, the strongest candidates out."""

import copy
import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from oss_perception.detector.candidates import INPUT_NAME, OUTPUT_NAME, column_widths
from oss_perception.training.network import Network

_CANDIDATES = 1000
_MC_SAMPLES = 10
# The newest that TensorRT 8.6 parses.
_OPSET = 17


class Graph(nn.Module):
    """Only the class scores are computed at every anchor. All else waits for the top-k."""

    masks: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        # The first convolution is made to take BGR, which spares reordering every frame.
        stem = next(m for m in self.network.body.backbone.modules() if isinstance(m, nn.Conv2d))
        for tensor in (stem.weight, self.network.mean, self.network.std):
            tensor.data = tensor.data.flip(1)
        # Fixed masks give a frame the same MC dropout result on every run and back end.
        rng, channels = torch.Generator().manual_seed(0), network.locate.in_features
        self.register_buffer("masks", network.dropout_masks(_MC_SAMPLES, channels, rng)[:, None])
        self.eval()

    def forward(self, frame: Tensor) -> Tensor:
        network = self.network
        features = network.extract((frame.float().permute(0, 3, 1, 2) - network.mean) / network.std)
        logits = network.classify(features.for_class[0])
        best = logits.amax(1).topk(min(_CANDIDATES, int(logits.shape[0]))).indices
        for_class, for_box = features.for_class[0][best], features.for_box[0][best]
        anchors = features.anchors[best]
        xyxy = network.boxes(for_box, anchors)
        sigma, iou_logit = network.uncertainty(for_class, for_box, xyxy)
        columns = {
            "xyxy": xyxy,
            "sigma": sigma,
            "expected_iou": iou_logit.sigmoid()[:, None],
            "logits": logits[best],
        }
        if mc_dropout := network.architecture.dropout > 0:
            columns["epistemic_box"] = _spread(network.boxes(for_box * self.masks, anchors))
            columns["epistemic_class"] = _spread(network.classify(for_class * self.masks).sigmoid())
        layout = column_widths(network.classify.out_features, mc_dropout)
        return torch.cat([columns[name] for name in layout], 1)[None]


def _spread(samples: Tensor) -> Tensor:
    return (samples - samples.mean(0)).square().mean(0).sqrt()


def export_graph(network: Network) -> bytes:
    frame = torch.zeros((1, *network.architecture.input_size, 3), dtype=torch.uint8)
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that it fixes the sizes, which is the intent.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Graph(network),
            (frame,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=_OPSET,
            # Folding would make the weights inexact in half precision. The runtimes do it on load.
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    _pack_weights(model.graph)
    packed: bytes = model.SerializeToString()
    return packed


def _pack_weights(graph: onnx.GraphProto) -> None:
    """Halve the file: store in half precision what loses nothing by it, and cast back on load."""
    for tensor in graph.initializer:
        weights, name = numpy_helper.to_array(tensor), tensor.name
        if weights.dtype == np.float32 and weights.ndim > 1:
            half = weights.astype(np.float16)
            if np.array_equal(half, weights):
                tensor.CopyFrom(numpy_helper.from_array(half, f"{name}.half"))
                cast = helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
                graph.node.insert(0, cast)
