"""Hashes of the images, starting weights and user's code, which stay when their files move."""

from study.models.folder import weights_hash
from study.robust.registry import code_hashes
from study.settings.space import Space
from study.training.inputs import Inputs


def content_hashes(space: Space, inputs: Inputs) -> dict[str, list[str]]:
    """The keys are stored in study.json, and name a change to the user."""
    splits = [inputs.splits[size] for size in sorted(inputs.splits)]
    code = code_hashes(space)
    return ({"imports (hash of their code)": code} if code else {}) | {
        "data (the classes)": inputs.classes,
        "data (hash of the training images)": [s.train.fingerprint[:16] for s in splits],
        "data (hash of the validation images)": [s.val.fingerprint[:16] for s in splits],
        "data (hash of the extra images)": [s.extra.fingerprint[:16] for s in splits if s.extra],
        "model (hash of the starting weights)": [
            weights_hash(net, without=net.get_classifier())[:16]
            for (_, pretrained, file, *_), net in inputs.backbones.items()
            if pretrained or file
        ],
    }
