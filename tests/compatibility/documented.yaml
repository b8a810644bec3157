# What the manual of 0.1.0 shows. Add what later releases document, and take nothing away.

# `name=` is given by keyword. Other arguments may be given by place too, and `_` only so.
python:
  - xe.Corpus(_, lexicon=)
  - xe.Pretrainer.from_scratch(corpus, tasks, recipe=)
  - xe.Pretrainer.from_pretrained(model, add_tasks, recipe=)
  - xe.Pretrainer.fit(corpus, steps, callbacks=, verbose=, checkpoints=)
  - xe.Pretrainer.compile(optimizer)
  - xe.Pretrainer.evaluate(corpus)
  - xe.Pretrainer.save_pretrained(folder, overwrite=)
  - xe.Pretrainer.is_chief
  - xe.optimizer(learning_rate, steps, warmup=, weight_decay=, clip_norm=, layer_decay=, model=)
  - xe.Checkpoints(folder, every=, keep=, settings=, at_end=)
  - xe.choose_strategy(tpu)
  - xe.load_keras(path)
  - xe.export(model, folder, int8=)
  - xe.UserError
  - xe.Distiller.from_pretrained(model, layers=, width=, backbone=)
  - xe.EncoderConfig.of_size(backbone, size, vocab_size)
  - xe.XLNet(config)
  - xe.XLNet.call(_, memory=, reuse_len=)
  - xe.Ernie(config)
  - xe.layers.Attention
  - xe.layers.RelativeAttention
  - xe.layers.TwoStreamAttention
  - xe.layers.RecurrentMemory.empty
  - xe.layers.View
  - xe.layers.Memory
  - xe.layers.distance_table
  - xe.layers.permutation_mask(ranks, reuse_len)
  - xe.tasks.SentenceTask.example(text, room, rng)
  - xe.tasks.SentenceTask.unmet_need(text)
  - xe.tasks.SentenceTask.make_head(config)
  - xe.tasks.SentenceTask.loss(labels, logits)
  - xe.tasks.SentenceTask.segments
  - xe.tasks.TokenTask.targets(row, text, rng)
  - xe.tasks.TokenTask.unmet_need(text)
  - xe.tasks.TokenTask.make_head(config)
  - xe.tasks.TokenTask.loss(labels, logits)
  - xe.tasks.Example(_, _)
  - xe.tasks.Targets(_, _)
  - xe.tasks.IGNORE
  - xe.tasks.Text.documents(min_sentences, titled)
  - xe.tasks.Text.random_document(rng, min_sentences, titled, outside)
  - xe.tasks.Text.random_sentence(rng)
  - xe.tasks.Text.sentences(document)
  - xe.tasks.Text.document_of(sentence)
  - xe.tasks.Text.paragraph_of(sentence)
  - xe.tasks.Text.passage(first, stop, limit)
  - xe.tasks.Text.onwards(sentence, limit)
  - xe.tasks.Passage.of(_)
  - xe.tasks.Passage.joined(parts)
  - xe.tasks.Passage.ids
  - xe.tasks.Row.ids
  - xe.tasks.Row.is_text
  - xe.tasks.Row.segments
  - client.Client(target, name, version=, label=, timeout=, retries=, tls=, tls_ca=, tls_cert=, tls_key=,
    tls_server_name=, api_key=)
  - client.Client.description(version=)
  - client.Client.stream(memory)
  - client.Client.predict(_, signature=, outputs=, timeout=)
  - client.Client.signatures()
  - client.Client.close()
  - client.Signature.inputs
  - client.Signature.outputs
  - client.TensorSpec
  - client.ServerError
  - server.Server(folder, name, config_file=, host=, port=, rest_port=, limits=, batching=, tls=,
    poll_seconds=, options=)
  - server.Limits()
  - server.Batching()
  - server.Options()
  - server.Tls.from_files(cert, key, client_ca)

every model:
  - embed(texts)
  - encode_document(text, mem_len=)
  - save_pretrained(folder, overwrite=)
  - backbone.config
  - backbone.blocks
  - tokenizer.encode(texts)
  - tokenizer.decode(ids)
  - tokenizer.tokenize_with_offsets(texts)
  - tokenizer.vocab_size

every model with a head:
  - fit(_, checkpoints=)
  - is_chief

# `from_pretrained` is called with `given`. `takes` and `gives` are those of the export's default signature,
# and each output has its type and its number of axes.
models:
  - class: TextEncoder
    takes: text
    gives: {embedding: float32 2, truncated: bool 1}
  - class: TextClassifier
    given: {labels: [a, b]}
    has:
      - dataset(texts, labels, text_pairs=, batch_size=, shuffle=, seed=)
      - classify(texts, text_pairs)
      - labels
    takes: text
    gives: {label: string 1, probabilities: float32 2, truncated: bool 1}
  - class: TextClassifier
    given: {labels: [a, b], pair: true, multi_label: true}
    takes: text text_pair
    gives: {selected: bool 2, probabilities: float32 2, count: int32 1, labels: string 2, truncated: bool 1}
  - class: TextRegressor
    given: {pair: true}
    has:
      - dataset(texts, labels, text_pairs=, batch_size=, shuffle=, seed=)
      - regress(texts, text_pairs)
      - adapt(labels)
    takes: text text_pair
    gives: {score: float32 1, truncated: bool 1}
  - class: Ranker
    has:
      - dataset(texts, labels, text_pairs=, batch_size=, shuffle=, seed=)
      - rank(queries, candidates)
    takes: text text_pair
    gives: {score: float32 1, truncated: bool 1}
  - class: MultipleChoice
    has:
      - dataset(texts, choices, labels, batch_size=, shuffle=, seed=)
      - choose(texts, choices)
    takes: text choices
    gives: {choice: int32 1, probabilities: float32 2, truncated: bool 1}
  - class: Tagger
    given: {labels: [a, b]}
    has:
      - dataset(texts, entities, batch_size=, shuffle=, seed=)
      - tag(texts)
      - labels
    takes: text
    gives: {count: int32 1, labels: string 2, starts: int32 2, ends: int32 2, scores: float32 2, truncated: bool 1}
  - class: QuestionAnswerer
    given: {abstains: true}
    has:
      - dataset(questions, contexts, answers, starts, batch_size=, shuffle=, seed=)
      - ask(questions, contexts)
    takes: question context
    gives: {answer: string 1, start: int32 1, end: int32 1, score: float32 1, truncated: bool 1}

# Recipe keys, the encoder's settings, and the options of tasks.
keys:
  xe.EncoderConfig: backbone vocab_size layers width heads feed_forward activation norm_epsilon dropout
    attention_dropout initializer_range task_types max_positions segment_types mask_token_id mem_len clamp_len
    causal same_length
  xe.tasks.Capitalization: weight share join
  xe.tasks.DiscourseRelation: weight share join file text text_pair label
  xe.tasks.IRRelevance: weight share join file text text_pair label
  xe.tasks.KnowledgeMasking: weight share join rate levels
  xe.tasks.PermutationLM: weight share join rate levels max_words perm_size two_segments bi_data
  xe.tasks.SentenceDistance: weight share join
  xe.tasks.SentenceReordering: weight share join max_parts
  xe.tasks.SentenceTask: weight share join
  xe.tasks.TokenDocument: weight share join
  xe.tasks.TokenTask: weight share join
  recipe: format_version from backbone size vocab_size encoder tasks lexicon steps strategy replay stages
    batch_size length mem_len reuse_len seed learning_rate sentence_learning_rate warmup decay weight_decay
    beta_2 clip_norm precision accumulate recompute xla checkpoint_every keep_checkpoints evaluations
    held_out_rows

# A flag that ends in `=` takes a value.
commands:
  xlnet-ernie: --verbose --version
  demo: --out=
  doctor: --size= --precision= --tpu=
  prepare: --out= --tokenizer= --vocab-size= --lexicon= --overwrite --json --beam=
  pretrain: --out= --recipe= --from= --backbone= --size= --tasks= --steps= --batch-size= --length=
    --held-out-rows= --learning-rate= --lexicon= --seed= --accumulate= --precision= --xla --no-xla --recompute
    --tpu= --checkpoint-every= --keep-checkpoints= --json
  report: --out=
  inspect: --task= --text= --text-pair= --label= --label-separator= --skip-label= --json
  finetune: --task= --from= --out= --eval= --epochs= --learning-rate= --layer-decay= --batch-size=
    --max-length= --max-windows= --limit= --seed= --text= --text-pair= --label= --label-separator=
    --skip-label= --accumulate= --precision= --xla --no-xla --recompute --tpu= --checkpoint-every=
    --keep-checkpoints= --overwrite --json --unlabelled= --unlabeled= --unlabelled-text= --pooling=
    --mem-len= --add-classes --add-head= --head= --rehearse= --keep-sample= --max-drop=
  distill: --out= --layers= --width= --backbone= --steps= --json
  compare: --head= --max-drop= --csv --json
  suggest: --count= --skip= --csv --seed=
  evaluate: --max-length= --max-windows= --limit= --text= --text-pair= --label= --label-separator=
    --skip-label= --json --errors= --head= --mem-len=
  predict: --keep= --csv --text= --text-pair= --label= --max-length= --max-windows= --head= --mem-len=
    --beam= --out=
  export: --out= --max-length= --max-windows= --int8 --mem-len=
  convert: --out= --overwrite
  serve: --name= --host= --port= --rest-port= --max-request-mib= --max-rows= --max-characters= --max-waiting=
    --workers= --tls-cert= --tls-key= --tls-client-ca= --health-port= --allow-reload --drain-seconds= --plain
    --version --api-key-file=
  query: --target= --name= --version= --label= --signature= --batch-size= --timeout= --retries= --tls
    --tls-ca= --tls-cert= --tls-key= --tls-server-name= --api-key-file=

stock flags: model_name model_base_path rest_api_port model_config_file model_config_file_poll_wait_seconds
  file_system_poll_wait_seconds allow_version_labels_for_unavailable_models enable_batching
  batching_parameters_file monitoring_config_file ssl_config_file enable_model_warmup
  num_request_iterations_for_warmup tensorflow_intra_op_parallelism tensorflow_inter_op_parallelism
  tensorflow_session_parallelism rest_api_timeout_in_ms rest_api_enable_cors_support
  enable_serialization_as_tensor_content grpc_channel_arguments grpc_socket_path grpc_max_threads
  rest_api_num_threads num_load_threads num_unload_threads max_num_load_retries load_retry_interval_micros
  enable_per_model_batching_parameters enable_grpc_healthcheck_service enable_profiler
  enable_signature_method_name_check flush_filesystem_caches remove_unused_fields_from_bundle_metagraph
  platform_config_file tensorflow_session_config_file thread_pool_factory_config_file
  per_process_gpu_memory_fraction mixed_precision xla_cpu_compilation_enabled xla_gpu_compilation_enabled
  prefer_tflite_model num_tflite_pools num_tflite_interpreters_per_pool skip_initialize_tpu
