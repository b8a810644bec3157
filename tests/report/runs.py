"""Made-up run folders, and a reader for their pages."""

from xml.etree import ElementTree

from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run_folder import RunFolder

STAGES = [{"words": 1000}, {"words": 500, "order": 2500}]


def scores(loss, accuracy=0.5, **baseline):
    baseline = baseline or {"chance_loss": 1.1}
    return {"loss": loss, "accuracy": accuracy, "labels": 1234, "majority_accuracy": 0.4, **baseline}


HISTORY = [
    {"step": 500, "tasks": {"words": scores(6.5, unigram_loss=7.0)}},
    {"step": 1000, "tasks": {"words": scores(5.0, unigram_loss=7.0)}},
    {"step": 2500, "tasks": {"words": scores(5.5, unigram_loss=7.0), "order": scores(1.3)}},
    {"step": 4000, "tasks": {"words": scores(5.25, 0.625, unigram_loss=7.0), "order": scores(1.2, 0.4)}},
]


def write_run(folder, stages=STAGES, history=HISTORY, **settings):
    run = RunFolder(folder, Recipe.parse(settings), "fingerprint")
    with run.opened():
        run.checkpoints.mkdir()  # a run that wrote nothing but its record is cleared away
        run.update(stages=stages, history=history)
    return folder


def body(page):
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def text(element):
    return "".join(element.itertext())


def tables(page):
    return [[list(map(text, row)) for row in table.iter("tr")] for table in body(page).iter("table")]
