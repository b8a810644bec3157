# The one Chinese task that `tiny` doesn't learn, briefly, from a trained model.
from: google-bert/bert-base-chinese
length: 32
learning_rate: 5.0e-5
held_out_rows: 256
evaluations: 1
stages:
  - discourse_relation: 40
