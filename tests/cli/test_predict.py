import json

import xlnet_ernie as xe
from tests.finetuning.small import untrained


def test_each_answer_has_its_row(cli, tmp_path):
    model, table = tmp_path / "model", tmp_path / "survey.csv"
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(model)
    table.write_text('Q3. What did you think?\n"the\nriver"\n\nthe stone\n')
    assert "--header 1" in cli("predict", model, table, status=2)
    answers = list(map(json.loads, cli("predict", model, table, "--header", 1).splitlines()))
    assert [answer["row"] for answer in answers] == [2, 3, 4]
    typed = cli("predict", model, stdin="the river\n\n" * 130).splitlines()  # more than one batch
    assert [json.loads(line)["row"] for line in typed] == list(range(1, 261))
