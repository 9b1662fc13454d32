"""Exports a model folder to ONNX, and checks the result before it is written."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from study.errors import InputError, StudyError, cause
from study.files import check_writable, refuse_to_replace, write_bytes
from study.models.folder import load_model, model_folder, read_card
from study.models.preprocessing import preprocessing

TOLERANCE = 1e-3


@torch.no_grad()
def export_onnx(model_dir: str | Path, path: str | Path) -> float:
    """Write the model, from `images` in [0, 1] to `logits`, for any batch size.

    Returns the largest difference between ONNX Runtime's logits and `load_model`'s.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs: pip install onnx onnxruntime onnxscript")
    import onnxruntime

    path, model_dir = Path(path), model_folder(model_dir)
    check_writable(path.parent)
    refuse_to_replace([path] if path.exists() and not _is_our_export(path) else [])
    model = load_model(model_dir)
    shape = (5, 3, model.image_size, model.image_size)
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model,
                (images[:2],),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise StudyError(f"torch cannot export {model_dir} ({cause(error)}).") from None
    assert program
    reading = read_card(model_dir)["preprocessing"]
    program.model.metadata_props.update(
        classes=json.dumps(model.classes),
        resize=reading["resize"],
        bit_depth=str(reading["bit_depth"]),
        preprocessing=json.dumps(
            preprocessing(model.image_size, reading["resize"], reading["bit_depth"])
        ),
    )
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs = np.concatenate([session.run(None, {"images": x.numpy()})[0] for x in images.split(4)])
    ours = model(images).numpy()
    difference = float(np.abs(theirs - ours).max())
    if not difference <= TOLERANCE * max(1, np.abs(ours).max()):
        raise StudyError(f"The export's logits are off by {difference:.3g}, so it is not written.")
    write_bytes(path, content)
    return difference


def _is_our_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        export = onnx.load(path, format="protobuf", load_external_data=False)
    except (OSError, DecodeError):
        return False
    names = [entry.name for entry in (*export.graph.input, *export.graph.output)]
    keys = {entry.key for entry in export.metadata_props}
    return names == ["images", "logits"] and keys >= {"classes", "resize"}
