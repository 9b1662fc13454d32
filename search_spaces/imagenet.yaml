# ImageNet at 4/255 with ViT-B, for several GPUs. The recipe is ours, not the paper's, and has not
# been run in full: only a few steps of it are tested. Start with --estimate.
#
# Pass --data a folder with train/<class>/, and ImageNet's validation images as test/<class>/.
# Validation is then carved from train/, so that the published figure picks nothing.
name: imagenet

data:
  source: imagenet
  resize: center_crop      # the shorter side to 256, then the middle 224
  augment: resized_crop_flip

model:
  name: vit_base_patch16_224.augreg_in21k
  image_size: 224

train:
  loss: at
  epochs: 1                # of a search trial
  batch_size: 1024
  attack: pgd_decay
  attack_steps: 2
  learning_rate: 5e-4
  weight_decay: 0.05
  learning_rate_warmup: 0.05
  epsilon_warmup: 0.1
  label_smoothing: 0.1
  randaugment: 5
  swa: 0.999
  gamma: {low: 1e-8, high: 1e-5, log: true}
  sigma: {low: 0.002, high: 0.04, log: true}

evaluate:
  epsilon: 4/255
  limit: 5000              # as many as RobustBench takes, but not its list of images

search:
  trials: 8
  final_epochs: 20         # the best setting is then trained again, for this long
  finalists: 1
  workers_per_trial: 4     # GPUs that share each batch
