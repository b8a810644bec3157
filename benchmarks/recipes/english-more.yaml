# A second run, --from the first: mostly the two tasks that english.yaml gives too few steps.
length: 64
learning_rate: 2.0e-4
held_out_rows: 768
evaluations: 1
stages:
  - ir_relevance: 140
    sentence_distance: 140
    discourse_relation: 30
    sentence_reordering: 30
    permutation_lm: 30
    knowledge_masking: 20
    capitalization: 5
    token_document: 5
