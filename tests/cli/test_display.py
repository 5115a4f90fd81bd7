import json

from widedeep.cli.display import show

HOSTILE = "[bold]a[/x]\x1b[2J\x9b\u202e\n"


def test_any_shape_is_laid_out(capsys):
    show(
        {
            "rows": 12345,
            "roles": {"東京": "category", "age": "number", "more": {"on": True}},
            "auc": 0.812345678,
            "dropped": [],
            "history": [{"epoch": 1, "columns": ["a", "b"]}, {"epoch": 2, "loss": 0.5}],
            "contents": ["Ids.", "No rows."],
        },
        as_json=False,
    )
    assert capsys.readouterr().out.split("\n") == [
        "rows     12,345",
        "auc      0.81235",
        "dropped  none",
        "",
        "roles",
        "  東京  category",
        "  age   number",
        "  more",
        "    on  yes",
        "",
        "history",
        "  epoch  columns  loss",
        "  1      a, b     -",
        "  2      -        0.5",
        "",
        "contents",
        "  Ids.",
        "  No rows.",
        "",
    ]


def test_users_text_stays_text(capsys):
    show({HOSTILE: {HOSTILE: HOSTILE}, "a": [{HOSTILE: [HOSTILE]}], "b": [HOSTILE + "."]}, as_json=False)
    assert capsys.readouterr().out.count(r"[bold]a[/x]\x1b[2J\x9b\u202e\n") == 6


def test_json_is_valid_and_exact(capsys):
    show({"auc": float("nan"), HOSTILE: 0.123456789012}, as_json=True)
    printed = capsys.readouterr().out
    assert printed.isascii()
    assert json.loads(printed) == {"auc": None, HOSTILE: 0.123456789012}
