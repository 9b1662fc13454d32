"""python serve_onnx.py MODEL.onnx FILE...   It needs only onnxruntime, NumPy and Pillow."""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read(path, how):
    size, draft = how["size"], how["jpeg_draft_size"]
    with Image.open(path) as file:
        file.draft(None, (draft, draft))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Grey, with more than 8 bits.
        scaled = np.asarray(image) * (255 / (2 ** how["bit_depth"] - 1))
        if scaled.max() > 255.5:
            raise ValueError(f"{path} has more bits than the model was trained on.")
        image = Image.fromarray(scaled.round().astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    width = height = size
    if how["resize"] == "center_crop":
        width, height = (int(how["shorter_side"] * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    image = image.crop((left, top, left + size, top + size))
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 255  # No mean or deviation.


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1])
    metadata = session.get_modelmeta().custom_metadata_map
    classes, how = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
    for path in sys.argv[2:]:
        (logits,) = session.run(["logits"], {"images": read(path, how)[None]})
        print(path, classes[logits.argmax()], sep="\t")
