import polars as pl

from widedeep.features.lists import split_words


def test_words_keep_their_rows_order_when_cores_share_the_work():
    rows = 150_000
    lengths, words = split_words(pl.Series([f"Row {row}" if row % 3 else None for row in range(rows)]))
    assert lengths.tolist() == [0, 2, 2] * (rows // 3)
    assert words.to_list() == [word for row in range(rows) if row % 3 for word in ("row", str(row))]
