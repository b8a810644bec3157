from tests.pretraining.conftest import corpus, corpus_file

__all__ = ["corpus", "corpus_file"]
