import pytest

from tests.data.forms import as_csv
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.reading import announcing
from xlnet_ernie.data.scores import Scored, open_ranked, read_scored
from xlnet_ernie.errors import FileError

read_ranked = announcing(open_ranked)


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
        (["TRUE", "no", "１"], ",", [1, 0, 1]),
        (["0", "４.５％"], ",", [0, 0.045]),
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
        (table(["85%", "85", "40%"]), "line 3: '85' may not be on the scale of '85%'"),
        (table(["0.85", "0.2", "40 %"]), "line 4: '40 %' may not be on the scale of '0.85'"),
        (table(["4", "no", "5"]), "line 3: 'no' may not be on the scale of '4'"),
        ("text,score,stars\nso good,#N/A,3\nso bad,#N/A,2\n", "line 2: '#N/A' in 'score'"),
        (table(["1", "2.5"]) + "Total\t3.5\n", "line 4: looks like a row of totals.*--skip-label='3.5'"),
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
    path = save("grade,doc,query\n2,a page on cats,what cats eat\n0,a page on cars,what cats eat\n")
    assert read_ranked(path)[0] == Scored("what cats eat", "a page on cats", 2)
    assert read_ranked(path, Columns(text="doc"))[0].text_pair == "what cats eat"
    with pytest.raises(FileError, match="--text-pair"):
        read_ranked(save(table(["1"])))


def test_listed_candidates_need_a_grade_each(save, caplog):
    rows = [
        {"query": "who won", "candidates": ["we did", "it rained"], "labels": [2, 0]},
        {"query": "who lost", "candidates": [], "labels": []},
    ]
    caplog.set_level("INFO")
    assert read_ranked(save(rows)) == [Scored("who won", "we did", 2), Scored("who won", "it rained", 0)]
    assert "left out: 1 with no candidates" in caplog.text
    rows[0]["labels"] = [2]
    with pytest.raises(FileError, match="row 1: 'labels' must list a grade for each"):
        read_ranked(save(rows))
    assert [row.text_pair for row in read_ranked(save(rows), labelled=False)] == ["we did", "it rained"]


def test_a_tab_inside_a_text_is_not_taken_for_a_credit(save):
    with pytest.raises(FileError, match="line 3: has 5 cells"):
        read_scored(save("1.5\tit is\tit was\n" * 2 + "2.5\tit is\tso it\twas not\tso\n"))


def graded(*grades):
    """A query's candidates, in a row each and in one row."""
    candidates = [f"page number {n}" for n in range(len(grades))]
    rows = [("who won", *pair) for pair in zip(candidates, grades, strict=True)]
    listed = [{"query": "who won", "candidates": candidates, "labels": grades}]
    return as_csv([("query", "document", "relevance"), *rows]), listed


@pytest.mark.parametrize("content", graded(3, 2, 1))
def test_some_grade_must_mean_not_relevant(save, content):
    with pytest.raises(FileError, match=r"the lowest is 1.*--not-relevant 1"):
        read_ranked(save(content))
    assert [row.label for row in read_ranked(save(content), Columns(not_relevant=1), limit=2)] == [2, 1]
    assert [row.label > 0 for row in read_ranked(save(content), Columns(not_relevant=2))] == [1, 0, 0]


@pytest.mark.parametrize("content", graded(1, None, 0))
def test_a_blank_grade_is_skipped_or_irrelevant_only_if_asked(save, content):
    with pytest.raises(FileError, match=r"has no grade.*--blank-labels skip.*--blank-labels none"):
        read_ranked(save(content))
    assert [row.label for row in read_ranked(save(content), Columns(blank_labels="skip"))] == [1, 0]
    assert [row.label for row in read_ranked(save(content), Columns(blank_labels="none"))] == [1, 0, 0]


def test_blank_scores_can_be_skipped_and_rows_keep_their_numbers(save):
    rows = read_scored(save(table(["1", "", "3"])), Columns(blank_labels="skip"))
    assert [(row.row, row.label) for row in rows] == [(2, 1), (4, 3)]
