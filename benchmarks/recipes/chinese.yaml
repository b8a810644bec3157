# Every task that Chinese can feed, from scratch. Run it from the data folder.
size: tiny
length: 64
mem_len: 32
steps: 13000
held_out_rows: 1024
tasks:
  - {name: permutation_lm, share: 2}
  - knowledge_masking
  - {name: token_document, share: 0.5}
  - {name: sentence_distance, share: 2}
  - {name: ir_relevance, file: zh/qbqtc/dev.json}
  - {name: discourse_relation, share: 0.15}  # few pairs, which more steps would only memorise
  - {name: sentence_reordering, share: 1.5, max_parts: 2}
