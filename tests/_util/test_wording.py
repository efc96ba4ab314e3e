from graphdl._util.wording import listed, printable, quoted


def test_what_could_steer_a_terminal_is_spelt_out():
    assert printable("a\x1b[2J\r\x9b\u202e\u200b\nb") == "a\\x1b[2J\\r\\x9b\\u202e\\u200b\nb"


def test_joiners_and_wide_blanks_are_ordinary_text():
    assert printable("a\u200cb\u3000c") == "a\u200cb\u3000c"


def test_a_cell_in_a_message_stays_on_one_line():
    assert (quoted("a\nb"), listed(["a\nb"])) == ('"a\\nb"', "a\\nb")
