import pytest

from tests.data.forms import as_csv
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.scores import Scored, read_ranked, read_scored
from xlnet_ernie.errors import FileError


def table(cells, separator="\t"):
    return as_csv([("text", "score"), *(("some text", cell) for cell in cells)], delimiter=separator)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.250", "-3", "2e-1", "−0.5"], "\t", [1.25, -3, 0.2, -0.5]),
        (["1,250", "0,500", "4"], "\t", [1.25, 0.5, 4]),
        (["1,250", "4,750"], ";", [1.25, 4.75]),
        (["1,250", "3.5", "1,000,000"], ",", [1250, 3.5, 1e6]),
        (["1.250,5", "1 000,25"], ";", [1250.5, 1000.25]),
        (["85%", "12,5 %"], ";", [0.85, 0.125]),
        (["TRUE", "no", "４.５"], ",", [1, 0, 4.5]),
    ],
)
def test_numbers_as_people_write_them(save, cells, separator, expected):
    path = save(table(cells, separator))
    assert [row.label for row in read_scored(path)] == expected
    assert read_scored(path, limit=1)[0].label == expected[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(["950", "1,250"]), "line 3: the comma in '1,250' could mark decimals or thousands"),
        (table(["2,5", "1.250"]), "line 3: '1.250' in 'score' is not a number"),
        (table(["1", "inf"]), "line 3: 'inf'.*--skip-label='inf'"),
        (table(["good", "bad"]), "line 2: .*the task is classify"),
        (table(["1", ""]), "line 3: has no score"),
        ("text,taste,price\nso good,1.5,3\nso bad,0.5,2\n", "'taste' or 'price'. Choose with --label"),
    ],
)
def test_faults_are_named(save, content, message):
    with pytest.raises(FileError, match=message):
        read_scored(save(content))


def test_row_numbers_are_not_scores(save):
    rows = [(n, f"text number {n}", score) for n, score in enumerate([2.5, 1, 4])]
    assert [row.label for row in read_scored(save(as_csv(rows)))] == [2.5, 1, 4]
    unlabelled = save(as_csv(row[:2] for row in rows), "test.csv")
    with pytest.raises(NoLabelsError):
        read_scored(unlabelled)
    assert read_scored(unlabelled, labelled=False)[0] == Scored("text number 0", None, None)


def test_rank_needs_a_pair(save):
    path = save("grade,doc,query\n2,a page on cats,what cats eat\n")
    assert read_ranked(path) == [Scored("what cats eat", "a page on cats", 2)]
    assert read_ranked(path, Columns(text="doc"))[0].text_pair == "what cats eat"
    with pytest.raises(FileError, match="--text-pair"):
        read_ranked(save(table(["1"])))


def test_listed_candidates_need_a_grade_each(save, caplog):
    rows = [
        {"query": "who won", "candidates": ["we did", "it rained"], "labels": [2, 0]},
        {"query": "who lost", "candidates": [], "labels": []},
    ]
    assert read_ranked(save(rows)) == [Scored("who won", "we did", 2), Scored("who won", "it rained", 0)]
    assert "row 2: a query has no candidates" in caplog.text
    rows[0]["labels"] = [2]
    with pytest.raises(FileError, match="row 1: 'labels' must list a grade for each"):
        read_ranked(save(rows))
    assert [row.text_pair for row in read_ranked(save(rows), labelled=False)] == ["we did", "it rained"]


def test_a_tab_inside_a_text_is_not_taken_for_a_credit(save):
    with pytest.raises(FileError, match="line 3: has 5 cells"):
        read_scored(save("1.5\tit is\tit was\n" * 2 + "2.5\tit is\tso it\twas not\tso\n"))
