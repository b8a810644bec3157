from tests.training.conftest import corpus, corpus_file

__all__ = ["corpus", "corpus_file"]
