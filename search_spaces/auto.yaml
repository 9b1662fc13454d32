# The most robust model that the time allows:  python -m study.run --data photos
# It times the hardware, looks at the images, and chooses every setting that you do not give.
name: auto
plan: true

train:
  attack: pgd_decay
  attack_steps: 2

evaluate:
  epsilon: 8/255           # how far an attacker may change each pixel. Choose it before you look.

search:
  hours: 0.25              # for the whole study
