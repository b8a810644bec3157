"""What people call their columns. Names are compared without case, spaces or punctuation."""

import re
from collections.abc import Sequence
from typing import Any

# In each pair of sets, a name from the first settles the matter; one from the second may have rivals.
LABELS = (
    {"label", "labels", "goldlabel", "class", "target", "y", "标签", "標籤"},
    {"sentiment", "category", "polarity", "quality", "isduplicate", "intent", "topic", "emotion", "tag"}
    | {"rating", "stars", "score", "classindex", "judgment", "类别", "分类", "情感", "評分", "评分"}
    | {"stance", "labelname", "labeltext", "classname", "categories", "classes", "cats"}
    | {"類別", "分類", "意图"},
)
TEXTS = (
    {"text", "texts", "sentence", "texta", "文本", "句子"},
    {"review", "content", "tweet", "comment", "message", "body", "utterance", "document", "phrase"}
    | {"input", "sms", "内容", "评论", "評論", "正文"},
)
PAIRS = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text", "textpair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("1string", "2string"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("premise", "hypo"),
    ("句子1", "句子2"),
    *((first, second) for first in ("question", "query") for second in ("sentence", "answer", "passage")),
    ("query", "title"),
    *(("query", second) for second in ("document", "doc", "text", "candidate")),
)
# What a label may be about, beside the text.
SUBJECTS = {"aspect", "aspectterm", "aspectcategory", "target", "entity", "hypothesis", "claim", "方面"}
SUBJECTS |= {"question", "query", "textpair", "text2", "textb", "sentence2"}
SCORES = (
    LABELS[0] | {"score", "goldscore", "分数", "得分"},
    {"similarity", "sim", "relatedness", "relevance", "relevant", "rel", "grade", "rating", "stars", "value"}
    | {"quality", "isduplicate", "相似度", "相关性", "評分", "评分"},
)
# In these, an earlier name wins.
QUESTIONS = ("question", "questions", "questiontext", "querytext", "query", "问题", "問題", "题目", "题干")
PASSAGES = (
    *("context", "contexttext", "passage", "article", "paragraph", "story", "document", "premise", "ctx"),
    *("support", "文章", "段落", "上下文", "原文", "材料"),
)
ANSWERS = ("answers", "answer", "correctanswer", "答案", "正确答案")
OPTIONS = ("choices", "options", "choice", "endings", "candidates", "选项", "選項")
TOKENS = ("tokens", "words", "token", "word", "form", "chars", "char", "词", "字")
TAGS = ("nertags", "nertag", "ner", "tags", "tag", "labels", "label", "标签", "標籤")
DECISIONS = {"accept", "reject", "ignore"}  # in Prodigy's `answer`, which is then no text
SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
_KNOWN = set().union(*LABELS, *TEXTS, *PAIRS, ("context", "answers", "choices", "options", "问题", "答案"))
_KNOWN |= {
    "tokens",
    "tags",
    "nertags",
    "similarity",
    "relevance",
    "anchor",
    "title",
    "headline",
    "标题",
    "標題",
}
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(q?id|idx|index|guid|uuid|url|date|timestamp)\d?$|^unnamed)|[a-z](ID|Id)$|^(#|序号|编号)$"
)


def normal(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def pick(record: dict[str, Any], names: Sequence[str]) -> Any:
    """The value under the earliest of `names`, however the key is capitalised or punctuated."""
    values = {normal(key): value for key, value in record.items()}
    return next((values[name] for name in names if name in values), None)


def last_word(name: str) -> str:
    """`airline_sentiment` is a sentiment, and `reviewText` a text."""
    return ["", *re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)][-1].lower()


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name))


def is_known(cell: str) -> bool:
    """Whether a cell reads as a column's name. "Review!" is a text."""
    if not 0 < len(cell) <= 30 or cell[-1] in ".!?。！？":
        return False
    return normal(cell) in _KNOWN or normal(cell) in ("id", "idx", "index")
