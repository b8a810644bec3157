from dataclasses import replace
from pathlib import Path

from tests import samples
from xlnet_ernie.checkpoints.checkpoint import InputFile, TaskRecord
from xlnet_ernie.pretraining.start import portable


def test_a_relative_path_never_spells_out_an_absolute_one():
    model = replace(
        samples.checkpoint(),
        lexicon=InputFile(path="/people/ann/client/terms.txt", sha256="0"),
        tasks=(TaskRecord(name="ir_relevance", task_id=0, options={"file": "/project/data/pairs.tsv"}),),
    )
    stored = portable(model, Path("/project/runs/first"))
    assert stored.lexicon.path == "terms.txt"
    assert stored.tasks[0].options == {"file": "../../data/pairs.tsv"}
