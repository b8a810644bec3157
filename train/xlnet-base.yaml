# Derived, not published: XLNet gives no recipe for its base model, so this is the large one at base size.
# It has not been run at this batch size.
format_version: 1
backbone: xlnet
size: base
encoder: {activation: gelu_tanh}
tasks:
  - name: permutation_lm
    rate: 0.166  # 85 targets
    levels: [word]
    perm_size: 256
    bi_data: true
length: 512
reuse_len: 256
mem_len: 384
steps: 500000
batch_size: 2048
learning_rate: 1.0e-5
warmup: 20000
weight_decay: 0.01
beta_2: 0.999
