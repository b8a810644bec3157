"""Tokenizers, sentences, words and knowledge spans. Only the tokenizers load TensorFlow."""
