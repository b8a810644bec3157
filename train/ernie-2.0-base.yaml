# ERNIE 2.0 Base in English, with the four stages that the paper used to compare strategies.
# For Chinese, the paper has a rate of 1.28e-4 and no capitalization. It has not been run at this batch size.
format_version: 1
backbone: ernie
size: base
stages:
  - {knowledge_masking: 20000}
  - {knowledge_masking: 10000, capitalization: 30000}
  - {knowledge_masking: 10000, capitalization: 10000, token_document: 40000}
  - {knowledge_masking: 10000, capitalization: 10000, token_document: 10000, sentence_reordering: 50000}
length: 512
batch_size: 768  # 393,216 tokens
learning_rate: 5.0e-5
decay: noam
warmup: 4000
beta_2: 0.98
precision: mixed_float16
