# All eight tasks, from a hub checkpoint that has no language-model head.
from: sentence-transformers/all-MiniLM-L6-v2
length: 64
steps: 1400
learning_rate: 1.5e-4
held_out_rows: 768
evaluations: 2
checkpoint_every: 200
replay: 0.1
tasks:
  - {name: knowledge_masking, share: 1.2}
  - permutation_lm
  - {name: capitalization, share: 0.4}
  - {name: token_document, share: 0.4}
  - {name: ir_relevance, share: 0.5}
  - sentence_distance
  - {name: discourse_relation, share: 4.5}
  - {name: sentence_reordering, share: 5, max_parts: 2}
