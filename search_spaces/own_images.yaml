# A template for a search of your own, where `auto` leaves you too little say. Copy it, and go
# through it from the top. Only a few steps of it are tested. --estimate says what it will cost.
name: own_images

data:
  source: photos           # a folder of classes, or a CSV file of path, label and perhaps group
  augment: shift_flip      # `shift` if left and right matter, as in text or X-rays
  balance: false           # true draws rare classes as often as common ones
  # extra: generated/      # more images for training only, as a folder or an .npz

model:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k   # or vit_tiny_..., vit_base_...
  image_size: null         # the images' usual size, up to 224. Half the side is far cheaper.
  depth: null              # such as 4, to keep only the first blocks on a CPU

train:
  epochs: 3                # of a search trial
  batch_size: 64
  attack: pgd_decay
  attack_steps: 3
  learning_rate: {low: 3e-4, high: 3e-3, log: true}
  prior: pretrained        # γ pulls the weights towards where they started
  gamma: {low: 1e-6, high: 1e-3, log: true}
  sigma: {low: 0.002, high: 0.08, log: true}
  epsilon: {low: 4/255, high: 6/255}   # at or above evaluate.epsilon

evaluate:
  epsilon: 4/255           # how far an attacker may change each pixel. Choose it before you look.
  limit: 1000              # test images for AutoAttack
  curve: [2/255, 8/255]

search:
  trials: 12
  final_epochs: 15         # the best settings are then trained again, for this long
  # min_clean: 0.9         # the clean accuracy that the winner must keep
