import random

import pytest

from tests.data.forms import as_csv, as_json_lines, as_workbook
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.reading import announcing
from xlnet_ernie.data.tagged import Entity, Tagged, open_tagged
from xlnet_ernie.errors import FileError

read_tagged = announcing(open_tagged)

SENTENCES = [
    [("Ann", "B-PER"), ("Lee", "I-PER"), ("is", "O"), ("#", "O"), ("1", "O"), (",", "O"), ("text", "O")],
    [("#win", "O"), ('"', "O"), ("Rome", "B-LOC"), ("Oslo", "B-LOC")],
]
EXPECTED = [
    Tagged("Ann Lee is # 1 , text", (Entity(0, 7, "PER"),)),
    Tagged('#win " Rome Oslo', (Entity(7, 11, "LOC"), Entity(12, 16, "LOC"))),
]
LISTS = [tuple(map(list, zip(*sentence, strict=True))) for sentence in SENTENCES]
DOWN = [(n, i, *pair) for n, sentence in enumerate(SENTENCES, 1) for i, pair in enumerate(sentence)]


def conll(line, between="\n", above="", sentences=SENTENCES):
    return between.join(
        above + "".join(line.format(n=n, w=w, t=t) + "\n" for n, (w, t) in enumerate(sentence, 1))
        for sentence in sentences
    )


def with_spans(record):
    return [record(row.text, [(e.start, e.end, e.label) for e in row.entities]) for row in EXPECTED]


def cluener(text, spans):
    types = {}
    for start, end, label in spans:
        types.setdefault(label, {})[text[start:end]] = [[start, end - 1]]
    return {"text": text, "label": types}


def label_studio(text, spans):
    results = [{"value": {"start": a, "end": b, "labels": [label]}} for a, b, label in spans]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": results}]}


FORMS = {
    "tabs": conll("{w}\t{t}"),
    "spaces, no final break": conll("{w}  {t}").rstrip(),
    "breaks that hold a tab": conll("{w}\t{t}", "\t\n \n"),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + conll("{w} NN B-NP {t}"),
    "comments and an index": conll("{n}\t{w}\t{t}\t-", above="# id = 1\n# text = a b\n"),
    "comments of two words": conll("{w} {t}", "", above="# sentence\n"),
    "tag first": conll("{t}\t{w}"),
    "an empty inner layer": conll("{w}\t{t}\tO"),
    "CoNLL-U": conll(
        "{n}\t{w}" + "\t_" * 7 + "\tSpaceAfter=No|name={t}", above="1-2\tAnn's" + "\t_" * 8 + "\n"
    ),
    "a title and a header": "Our own corpus\nword\ttag\n" + conll("{w}\t{t}"),
    "UTF-16 and CRLF": conll("{w} {t}").replace("\n", "\r\n").encode("utf-16"),
    "quoted TSV": as_csv([*SENTENCES[0], (), *SENTENCES[1]], delimiter="\t"),
    "CSV with blank rows": as_csv([*SENTENCES[0], ("", ""), *SENTENCES[1]]),
    "xlsx with blank rows": as_workbook([("Token", "Tag"), *SENTENCES[0], (), *SENTENCES[1]]),
    "a sentence column": as_csv([("sentence_id", "words", "labels"), *((n, w, t) for n, _, w, t in DOWN)]),
    "the same, no header": as_csv((n, w, t) for n, _, w, t in DOWN),
    "filled once": as_csv(
        [("Sentence #", "Word", "Tag"), *(("" if i else f"Sentence: {n}", w, t) for n, i, w, t in DOWN)]
    ),
    "an index that restarts": as_csv((i, w, t) for _, i, w, t in DOWN),
    "ERNIE": "text_a\tlabel\n" + "\n".join("\t".join(map("\x02".join, pair)) for pair in LISTS),
    "spaced cells": as_csv([" ".join(cell) for cell in pair] for pair in LISTS),
    "lists": as_json_lines({"tokens": w, "chunk_tags": ["B-NP"] * len(w), "ner_tags": t} for w, t in LISTS),
    "printed lists": as_csv([("tokens", "tags"), *LISTS]),
    "printed arrays": as_csv(
        [("tokens", "tags"), *([str(c).replace("', ", "' ") for c in p] for p in LISTS)]
    ),
    "pairs": SENTENCES,
    "spaCy": with_spans(lambda text, spans: [text, {"entities": spans}]),
    "doccano": as_json_lines(with_spans(lambda text, spans: {"text": text, "label": spans, "relations": []})),
    "ends included": with_spans(lambda text, s: {"text": text, "spans": [(a, b - 1, t) for a, b, t in s]}),
    "CLUENER": as_json_lines(with_spans(cluener)),
    "Label Studio": with_spans(label_studio),
    "token spans": [
        {"tokens": LISTS[0][0], "entities": [{"type": "PER", "start": 0, "end": 2}]},
        {"tokens": LISTS[1][0], "entities": [{"type": "LOC", "start": n, "end": n + 1} for n in (2, 3)]},
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_sentences(save, form):
    path = save(FORMS[form], "data.csv")
    assert read_tagged(path) == EXPECTED
    assert read_tagged(path, labelled=False) == [Tagged(row.text, ()) for row in EXPECTED]


def spell(scheme, length, label, follows_its_type):
    if scheme == "IO":
        return [label] * length
    if scheme == "IOB1":
        return [f"{'B' if follows_its_type and not n else 'I'}-{label}" for n in range(length)]
    begin, inside, end, single = {"BIO": "BIIB", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}[scheme]
    return [f"{p}-{label}" for p in (single if length == 1 else begin + inside * (length - 2) + end)]


@pytest.mark.parametrize("scheme", ["BIO", "IOB1", "BIOES", "BILOU", "BMES", "IO"])
def test_random_entities_come_back_in_every_scheme(save, scheme):
    rng = random.Random(0)
    sentences, expected = [], []
    for _ in range(60):
        tags, entities, before = [], [], None
        for label in rng.choices([None, None, "PER", "creative-work"], k=rng.randint(1, 7)):
            label = None if scheme == "IO" and label == before else label
            length = rng.randint(1, 4)
            entities += [Entity(len(tags), len(tags) + length, label)] if label else []
            tags += spell(scheme, length, label, label == before) if label else ["O"] * length
            before = label
        text = "".join(rng.choices("北京大学1A#，", k=len(tags)))
        sentences.append(list(zip(text, tags, strict=True)))
        expected.append(Tagged(text, tuple(entities)))
    found = open_tagged(save(conll("{w} {t}", sentences=sentences)), Columns())
    assert (found.rows, found.notes["scheme"]) == (expected, scheme)


def test_chinese_has_spaces_only_between_latin_words(save):
    words = {"tokens": ["我", "住在", "New", "York", "附近"], "tags": ["O", "O", "B-LOC", "I-LOC", "O"]}
    assert read_tagged(save(words)) == [Tagged("我住在New York附近", (Entity(3, 11, "LOC"),))]
    characters = {"text": "去 北京", "labels": "O O B-LOC I-LOC"}
    assert read_tagged(save(characters)) == [Tagged("去 北京", (Entity(2, 4, "LOC"),))]


def test_tokens_and_types_may_hold_spaces(save):
    path = save("in\tO\nNew York\tB-Home Town\nnow\tO\n")
    assert read_tagged(path) == [Tagged("in New York now", (Entity(3, 11, "Home Town"),))]


@pytest.mark.parametrize("line", ["{w} {t}", "{w} -X- _ {t}"])
def test_a_type_may_hold_spaces_between_columns_that_spaces_set_apart(save, line):
    tags = [("Mia", "B-Person Name"), ("Holm", "I-Person Name"), ("left", "O"), ("Oslo", "B-Old Home Town")]
    path = save(conll(line, above="# a B-side of ours\n", sentences=[tags, tags]))
    entities = (Entity(0, 8, "Person Name"), Entity(14, 18, "Old Home Town"))
    assert read_tagged(path) == [Tagged("Mia Holm left Oslo", entities)] * 2
    save("O\nB-Home Town\nB-PER\n", "labels.txt")
    (row,) = read_tagged(save({"tokens": ["Ann", "of", "Oslo"], "tags": [2, 0, 1]}))
    assert [entity.label for entity in row.entities] == ["PER", "Home Town"]


def test_a_sentence_has_the_number_of_its_first_row(save):
    assert [row.row for row in read_tagged(save(FORMS["CoNLL-2003"]))] == [3, 11]


WORDS = ["New", "York", "University", "won"]
OUTER, INNER = ["B-ORG", "I-ORG", "I-ORG", "O"], ["B-LOC", "I-LOC", "O", "O"]


def in_columns(*columns):
    return "\n".join(map("\t".join, zip(*columns, strict=True))) + "\n"


NESTED = {
    "spans, one of them twice": {"text": " ".join(WORDS), "entities": [[0, 8, "LOC"], [0, 19, "ORG"]] * 2},
    "columns": in_columns(WORDS, OUTER, INNER),
    "the inner column first": in_columns(WORDS, INNER, OUTER),
    "beside chunks": in_columns(WORDS, ["B-NP", "I-NP", "I-NP", "B-VP"], OUTER, INNER),
    "with _ for outside": in_columns(WORDS, OUTER, [*INNER[:2], "_", "_"]),
    "under a header": "word\ttag\ttag2\n" + in_columns(WORDS, OUTER, INNER),
    "stacked": in_columns(WORDS, ["B-ORG|B-LOC", "I-ORG|I-LOC", "I-ORG", "O"]),
    "lists": {"tokens": WORDS, "ner_tags": OUTER, "nested_ner_tags": INNER},
}


@pytest.mark.parametrize("form", NESTED)
def test_an_entity_inside_another_stays_gold(save, form):
    expected = Tagged("New York University won", (Entity(0, 19, "ORG"), Entity(0, 8, "LOC")))
    assert read_tagged(save(NESTED[form])) == [expected]


def test_columns_that_cross_are_all_read_when_they_are_named(save):
    path = save(in_columns(WORDS, INNER, ["O", "B-ORG", "I-ORG", "O"]))
    with pytest.raises(FileError, match="give --label 2,3"):
        read_tagged(path)
    assert read_tagged(path, Columns(label="2,3"))[0].entities == (Entity(0, 8, "LOC"), Entity(4, 19, "ORG"))
    assert read_tagged(path, Columns(label="2"))[0].entities == (Entity(0, 8, "LOC"),)


def test_only_the_label_studio_annotation_that_counts_is_gold(save):
    done, cancelled = label_studio("in Oslo", [(3, 7, "LOC")]), {"result": [], "was_cancelled": True}
    tasks = [done | {"annotations": notes} for notes in ([*done["annotations"], cancelled], [cancelled], [])]
    assert read_tagged(save(tasks)) == [Tagged("in Oslo", (Entity(3, 7, "LOC"),))]
    assert len(read_tagged(save(tasks), labelled=False)) == 3


def test_a_span_with_two_types_is_two_entities(save):
    (row,) = read_tagged(save({"text": "Rome", "spans": [{"start": 0, "end": 4, "labels": ["LOC", "ORG"]}]}))
    assert row.entities == (Entity(0, 4, "LOC"), Entity(0, 4, "ORG"))


DONE = [{"text": "in Rome", "entities": [[3, 7, "LOC"]]}, {"text": "at home", "entities": []}]
DONE_LINES = "in\tO\nRome\tB-LOC\n\nat\tO\nhome\tO\n\n"
DONE_LISTS = [
    {"tokens": ["in", "Rome"], "tags": ["O", "B-LOC"]},
    {"tokens": ["at", "home"], "tags": ["O", "O"]},
]
HALF_DONE = {
    "null": (as_json_lines([*DONE, {"text": "to Oslo", "entities": None}]), 3),
    "no key": (as_json_lines([*DONE, {"text": "to Oslo"}]), 3),
    "spaCy": (as_json_lines([*([d["text"], {"entities": d["entities"]}] for d in DONE), ["to Oslo", {}]]), 3),
    "empty cell": (as_csv([DONE[0], *(row.values() for row in DONE), ("to Oslo", "")]), 4),
    "NaN cell": (as_csv([DONE[0], *(row.values() for row in DONE), ("to Oslo", "NaN")]), 4),
    "CoNLL": (DONE_LINES + "to\t\nOslo\t\n", 7),
    "one tag": (DONE_LINES.replace("\t", " ") + "to O\nOslo\n", 8),
    "token table": ("sentence,word,tag\n1,in,O\n1,Rome,B-LOC\n2,at,O\n2,home,O\n3,to,\n3,Oslo,\n", 6),
    "null tags": (as_json_lines([*DONE_LISTS, {"tokens": ["to", "Oslo"], "tags": None}]), 3),
    "a null tag": (as_json_lines([*DONE_LISTS, {"tokens": ["to", "Oslo"], "tags": ["O", None]}]), 3),
}


@pytest.mark.parametrize("form", HALF_DONE)
def test_a_blank_label_is_gold_only_when_asked(save, form):
    content, line = HALF_DONE[form]
    path, done = save(content), [Tagged("in Rome", (Entity(3, 7, "LOC"),)), Tagged("at home", ())]
    with pytest.raises(FileError, match=f"line {line}: .*--blank-labels skip .*--blank-labels none"):
        read_tagged(path)
    found = open_tagged(path, Columns(blank_labels="skip"))
    assert (found.rows, found.left_out) == (done, "1 with a blank label")
    assert read_tagged(path, Columns(blank_labels="none")) == [*done, Tagged("to Oslo", ())]
    assert [row.text for row in read_tagged(path, labelled=False)] == ["in Rome", "at home", "to Oslo"]


def test_a_conll_file_may_be_mostly_unlabelled_from_its_first_line(save):
    path = save("to\nOslo\nnow\n\n" * 4 + DONE_LINES)
    with pytest.raises(FileError, match=r"line 1: .*--blank-labels"):
        read_tagged(path)
    assert [row.text for row in read_tagged(path, Columns(blank_labels="skip"))] == ["in Rome", "at home"]


def test_numbered_tags_need_their_names(save):
    path = save({"tokens": ["in", "Rome"], "chunk_tags": ["B-PP", "B-NP"], "ner_tags": [0, 1]})
    with pytest.raises(FileError, match=r"labels\.json"):
        read_tagged(path)
    for names in (["O", "B-LOC"], {"B-LOC": 1, "O": 0}):
        save(names, "labels.json")
        assert read_tagged(path) == [Tagged("in Rome", (Entity(3, 7, "LOC"),))]


@pytest.mark.parametrize(
    "content",
    [conll("{w}"), "\n".join(row.text for row in EXPECTED), [{"tokens": tokens} for tokens, _ in LISTS]],
)
def test_unlabelled_files(save, content):
    assert read_tagged(save(content), labelled=False) == [Tagged(row.text, ()) for row in EXPECTED]
    with pytest.raises(NoLabelsError):
        read_tagged(save(content))


def test_what_is_mended_is_reported(save, caplog):
    spans = [
        {"start": 0, "end": 4, "label": "LOC"},
        {"start": 0, "end": 10, "label": "ORG"},
        {"start": 11, "end": 14, "label": "PER", "text": "Ann"},
    ]
    (row,) = read_tagged(save({"text": "Rome Bank pays Ann", "entities": spans}))
    assert row.entities == (Entity(0, 9, "ORG"), Entity(0, 4, "LOC"), Entity(15, 18, "PER"))
    assert "moved to its words" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a O\nb B-PER\n\nc O\nd B-ORG\n", "line 5: the label 'ORG' was not seen"),
        ("a N O\nb N B-PER\nc\nd N O\n", "line 3: has 1 columns"),
        ("a O\nb B-PER\nc B-PER sure\nd O\n", "line 3: 'B-PER sure' is a tag and an extra column"),
        ("a O\nb B-PER\nc I-PER\nd PER\ne O\nf O\n", "line 4: 'PER' is not a tag"),
        ("a B-PER O\nb O B-PER\n", "could be in column 2 .* or column 3 .*--label"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a", "b"], "tags": ["O"]}', "line 2: has 2 tokens"),
        ('{"text": "Ann", "entities": [[0, 9, "PER"]]}', "line 1: the PER span .* not inside"),
        ('{"text": "Ann", "entities": [[0, 3]]}', "must be like"),
        (
            '{"text": "Ann and Ann", "spans": [{"start": 4, "end": 7, "label": "PER", "text": "Ann"}]}',
            "does not hold 'Ann', which the text has 2 times",
        ),
        ("text,label\nthe soup was cold,bad\nwhat a fine view,good\n", "line 2: has 4 tokens and 1 tags"),
    ],
)
def test_faults_are_named(save, content, message):
    with pytest.raises(FileError, match=message):
        read_tagged(save(content), known_labels=["PER"])


def test_rows_of_one_token_among_sentences_are_not_merged(save):
    rows = read_tagged(save("text\tlabel\nAnn is here\tB-PER O O\nok\tO\nhi\tO\n"))
    assert [row.text for row in rows] == ["Ann is here", "ok", "hi"]
