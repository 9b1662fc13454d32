# The paper's comparison under PGD adversarial training: TrH beside SWA, S2O and AWP.
# It runs on the digits as it is. For other images, pass --data and set evaluate.epsilon.
name: paper_at

data:
  source: digits

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  depth: 4

train:
  loss: at
  epochs: 6
  passes_per_epoch: 2
  batch_size: 64
  attack_steps: 2
  learning_rate: {low: 2e-3, high: 6e-3, log: true}   # every arm searches this too

arms:                      # the first is the one that the others are compared with
  base: {}
  SWA:
    train: {swa: {low: 0.9, high: 0.995}}
  S2O:
    train: {s2o: {low: 0.02, high: 0.4, log: true}}
  AWP:
    train: {awp: {low: 1e-4, high: 1e-3, log: true}}
  TrH:
    train: {sigma: {low: 0.01, high: 0.1, log: true}}

seeds: [1, 2, 3]           # each arm's winner is retrained on these

evaluate:
  epsilon: 0.15
  preset: fast

search:
  trials: 4                # for each arm
  finalists: 1
