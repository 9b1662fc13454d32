from study.models import backbones
from study.models.adaptation import choose_architecture
from study.settings.sections.model import ModelSettings
from study.settings.stored import as_they_ran


def test_dinov2_takes_224_pixels_but_stored_studies_keep_518():
    net = backbones.create(name := "vit_small_patch14_dinov2")
    stored = ModelSettings(name=name, max_image_size=as_they_ran({})["model.max_image_size"])
    sizes = [choose_architecture(each, net, 900) for each in (ModelSettings(name=name), stored)]
    assert [(each.image_size, each.tokens) for each in sizes] == [(224, 256), (518, 1369)]
