# Searches the objective's three settings on scikit-learn's 8×8 digits, in minutes on two cores.
name: trh_gamma
seed: 0

data:
  source: digits

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  depth: 4                 # the first 4 of its 12 blocks

train:
  loss: at
  epochs: 12
  batch_size: 32
  attack_steps: 2
  learning_rate: 1.5e-3
  gamma: {low: 1e-6, high: 3e-3, log: true}    # weight of ‖θ‖²
  sigma: {low: 0.005, high: 0.12, log: true}   # TrH has the weight σ²/2
  epsilon: {low: 0.1, high: 0.25}              # radius of the training attack

evaluate:
  norm: linf
  epsilon: 0.15            # every trial is scored at this radius

search:
  trials: 12
