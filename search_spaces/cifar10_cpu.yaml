# One fixed recipe for CIFAR-10 in about half an hour on two Zen 5 cores:
#   python -m study.train --space cifar10_cpu --output model
#   python -m study.evaluate model --limit 1000
# The recipe is ours, not the paper's. docs/results.md says how it was chosen, and what has been run.
name: cifar10_cpu

data:
  source: cifar10
  augment: shift_flip
  holdout: 0.02            # 1,000 images for validation

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  patch_size: 4
  depth: 6

train:
  epochs: 7
  batch_size: 64
  attack_steps: 2          # one step is cheaper still, but loses the robustness
  learning_rate: 3e-3
  learning_rate_warmup: 0.05
  epsilon_warmup: 0.1
  epsilon: 8.5/255
  gamma: 1e-7
  sigma: 0.01

evaluate:
  epsilon: 8/255
  limit: 1000
