# A quick search on a folder of photographs at 32×32, such as CIFAR-10. Pass the folder with --data.
# The limits keep it to minutes on two cores. Set them to null to use every image.
name: small_photos

data:
  source: images
  augment: none            # in so few steps, crops and flips can keep a model from learning at all
  train_limit: 4000
  val_limit: 300

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  image_size: 32
  patch_size: 8
  depth: 4

train:
  epochs: 4
  batch_size: 32
  attack_steps: 2
  gamma: {low: 1e-6, high: 1e-3, log: true}
  sigma: {low: 0.005, high: 0.08, log: true}
  epsilon: {low: 6/255, high: 12/255}

evaluate:
  epsilon: 8/255
  limit: 200

search:
  trials: 6
