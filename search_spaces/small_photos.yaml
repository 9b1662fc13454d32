# A quick search on a folder of photographs at 32×32, such as CIFAR-10. Pass the folder with --data.
# The limits keep it to minutes on two cores. Set them to null to use every image.
name: small_photos

data:
  source: images
  augment: shift_flip
  train_limit: 4000
  val_limit: 300

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  image_size: 32
  patch_size: 8
  depth: 6

train:
  epochs: 1                # of a search trial
  batch_size: 32
  attack: pgd_decay
  attack_steps: 2
  learning_rate: 2.5e-3
  gamma: {low: 1e-7, high: 1e-4, log: true}
  sigma: {low: 0.01, high: 0.08, log: true}
  epsilon: {low: 8/255, high: 11/255}

evaluate:
  epsilon: 8/255
  limit: 200

search:
  trials: 6
  final_epochs: 8          # the best settings are then trained again, for this long
  finalists: 2
