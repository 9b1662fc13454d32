# Searches the objective's three settings on scikit-learn's 8×8 digits, in minutes on two cores.
name: trh_gamma
seed: 0

data:
  source: digits

model:
  name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  depth: 2                 # the first 2 of its 12 blocks, since AutoAttack's time grows with them

train:
  loss: at
  epochs: 1                # of a search trial
  passes_per_epoch: 4
  batch_size: 64
  attack_steps: 2
  learning_rate: 7e-3
  learning_rate_warmup: 0.2
  weight_decay: 0.15
  epsilon_warmup: 0.5      # any sooner, or with a probe, most short trials learn one answer
  linear_probe: false
  gamma: {low: 1e-7, high: 1e-4, log: true}    # weight of ‖θ‖²
  sigma: {low: 0.01, high: 0.08, log: true}    # TrH has the weight σ²/2
  epsilon: {low: 0.18, high: 0.22}             # training radius, above the scored one, which pays here

evaluate:
  norm: linf
  epsilon: 0.15            # every trial is scored at this radius

search:
  trials: 12
  final_epochs: 10         # the best settings are then trained again, for this long
  finalists: 2
