# XLNet-Large as released in June 2019. The first version of the paper gives this batch, rate and warm-up;
# the second gives a batch of 8192, a rate of 4e-4 and 40,000 warm-up steps. It has not been run at this size.
format_version: 1
backbone: xlnet
size: large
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
