"""Entities inside other entities, as further columns of tags or as `B-ORG|B-LOC` in one."""

from xlnet_ernie.data.fields import Fields
from xlnet_ernie.data.tables import Table
from xlnet_ernie.data.tables.names import TOKENS, normal
from xlnet_ernie.data.tagging.entities import OUTSIDE, AnyTag, Token, stacked
from xlnet_ernie.data.tagging.tokens import all_tags, are_phrases, is_inside, tags_of

Sentences = list[list[Token]]


def find_inner(fields: Fields, outer: int) -> list[int]:
    """The columns of entities that lie inside those of `outer`."""
    table, found = fields.table, []
    for column in fields.free:
        named = normal(column.name).startswith(("nested", "inner"))
        if normal(column.name) in TOKENS or (column.numeric and not named):
            continue
        tags = all_tags(table, table.rows, column.index)
        marked = {*tags} - OUTSIDE - {""}
        of_entities = named or all(tag in AnyTag() for tag in marked) or tags.count("O") > len(tags) / 2
        if not marked or not of_entities or are_phrases(tags):
            continue
        if named or is_inside(tags, all_tags(table, table.rows, outer)):
            found.append(fields.take(column))
    return found


def layer_in(table: Table, sentences: Sentences, column: int, down: bool) -> Sentences:
    """The same tokens with another column's tags, where a blank is outside any entity."""
    if down:
        return [[t._replace(tag=t.row.cell(column) or "O") for t in tokens] for tokens in sentences]
    layer = []
    for tokens in sentences:
        tags = (tags_of(table, tokens[0].row, column) if tokens else []) or [""] * len(tokens)
        if len(tags) != len(tokens):
            problem = f"has {len(tokens):,} tokens and {len(tags):,} tags in {table.describe(column)}"
            raise table.error(tokens[0].row, problem)
        layer.append([token._replace(tag=tag or "O") for token, tag in zip(tokens, tags, strict=True)])
    return layer


def unstacked(sentences: Sentences) -> list[Sentences]:
    """A layer for each tag that a token has."""
    stacks = {tag: stacked(tag) for tag in {token.tag for tokens in sentences for token in tokens}}
    if (depth := max(map(len, stacks.values()), default=1)) == 1:
        return [sentences]
    return [
        [
            [token._replace(tag=[*stacks[token.tag], *"O" * depth][n]) for token in tokens]
            for tokens in sentences
        ]
        for n in range(depth)
    ]
