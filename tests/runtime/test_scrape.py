import os

from hopsteer_runtime.metrics import Scrape


def test_a_label_that_is_not_utf_8_does_not_spoil_the_scrape():
    scrape = Scrape("x")
    scrape.gauge("up", "Up.", {os.fsdecode(b"roce\xff/1"): 1, "é": 2}, "port")
    assert {r'x_up{port="roce\\udcff/1"} 1.0', 'x_up{port="é"} 2.0'} <= {*scrape.text().decode().splitlines()}
