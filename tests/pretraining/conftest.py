import pytest

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus") / "documents.jsonl", random_documents(120))


@pytest.fixture(scope="session")
def corpus(corpus_file):
    return xe.Corpus(corpus_file)
