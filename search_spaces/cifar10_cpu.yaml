# One fixed recipe for CIFAR-10 in about half an hour on two Zen 5 cores:
#   python -m study.train --space cifar10_cpu --output model
#   python -m study.evaluate model --limit 1000
# The recipe is ours, not the paper's. docs/results.md has a full run of it, and how it was tuned.
name: cifar10_cpu

data:
  source: cifar10
  augment: crop_flip
  holdout: 0.02            # 1,000 images for validation

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  patch_size: 8            # 16 patches: four times the epochs of patch 4, in the same time
  depth: 6

train:
  epochs: 26
  batch_size: 128
  attack_steps: 2          # n_fgsm is cheaper still, but collapsed with this patch size
  learning_rate: 1e-3
  learning_rate_warmup: 0.08
  epsilon_warmup: 0.1
  epsilon: 8.5/255
  gamma: 1e-6
  sigma: 0.01

evaluate:
  epsilon: 8/255
  limit: 1000
