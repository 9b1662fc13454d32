# TrH beside its rivals where a whole ViT overfits robustly: 1,000 CIFAR-10 images, at 8/255.
# docs/results.md has the outcome, and how the arms' values were chosen.
name: paper_overfit

data:
  source: cifar10
  augment: shift_flip
  holdout: 0.02
  train_limit: 1000
  val_limit: 100

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  patch_size: 8

train:
  epochs: 1                # so that the last weights are the ones scored
  passes_per_epoch: 8
  batch_size: 32
  attack_steps: 2
  learning_rate: 2e-3
  epsilon: 10/255

arms:
  base: {}
  TrH:
    train: {sigma: 0.07}
  AWP:
    train: {awp: 3e-4}
  S2O:
    train: {s2o: 0.1}
  larger radius:           # the plainest cure for overfitting
    train: {epsilon: 12/255}

seeds: [1, 2, 3]

evaluate:
  epsilon: 8/255
  preset: fast
  limit: 2000
  ordinary: false

search:
  trials: 1
