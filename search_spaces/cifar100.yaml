# CIFAR-100 at 8/255 with ViT-B, for GPUs. The recipe is ours, not the paper's, and has not been run in
# full: only a few steps of it are tested. Start with --estimate.
name: cifar100

data:
  source: cifar100
  augment: shift_flip
  holdout: 0.04            # 2,000 of the training images for validation

model:
  name: vit_base_patch16_224.augreg_in21k
  patch_size: 4            # the pretrained kernel is summed in blocks, and the images stay 32×32

train:
  loss: at
  epochs: 3                # of a search trial
  batch_size: 128
  attack: pgd_decay
  attack_steps: 3
  learning_rate: {low: 2e-4, high: 2e-3, log: true}
  learning_rate_warmup: 0.05
  epsilon_warmup: 0.1
  cutmix: 1
  mixup: 0.3
  label_smoothing: 0.1
  swa: 0.995
  gamma: {low: 1e-7, high: 1e-4, log: true}
  sigma: {low: 0.002, high: 0.05, log: true}
  epsilon: {low: 7/255, high: 10/255}

evaluate:
  epsilon: 8/255           # on all 10,000 test images, as RobustBench does

search:
  trials: 12
  final_epochs: 40         # the best settings are then trained again, for this long
  finalists: 1
