# One fixed recipe for CIFAR-10 in about half an hour on two Zen 5 cores:
#   python -m study.train --space cifar10_cpu --output model
#   python -m study.evaluate model --limit 1000
# The recipe is ours, not the paper's. docs/results.md has its result.
name: cifar10_cpu

data:
  source: cifar10
  augment: shift_flip
  holdout: 0.006           # 300 images for validation

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  patch_size: 4
  depth: 6

train:
  epochs: 3
  passes_per_epoch: 1.5
  batch_size: 128
  attack_steps: 2          # one step is cheaper still, but loses the robustness
  learning_rate: 3.5e-3
  learning_rate_warmup: 0.05
  epsilon_warmup: 0.1
  epsilon: 8.5/255
  gamma: 1e-7
  sigma: 0.01

evaluate:
  epsilon: 8/255
  limit: 1000
