# Replace this with your own space. Paths are those in the pods, such as /mnt/data/photos.
data:
  source: digits
model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  depth: 4
train:
  epochs: 6
  batch_size: 32
  attack_steps: 2
  gamma: {low: 1e-6, high: 3e-3, log: true}
  sigma: {low: 0.005, high: 0.12, log: true}
evaluate:
  epsilon: 0.15
search:
  trials: 8
