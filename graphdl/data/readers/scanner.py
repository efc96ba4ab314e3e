"""Native code that splits plain rows into cells and reads their numbers, in one pass over the bytes.

It gives up at the first thing that is out of the ordinary, and leaves that file to the careful reader.
"""

import enum
from fractions import Fraction
from functools import cache

import numpy as np

from graphdl.backends.native.codegen.llvm_text import Function, Int, Module
from graphdl.data.tables.integers import LONG
from graphdl.graph import Array

GIVES_UP = -1
_LARGEST_POWER = 250
_NAN_BITS = 0x7FF8 << 48
_RETURN, _LINE_FEED, _QUOTE = b'\r\n"'
_BLANKS = b" \t"


class Slot(enum.IntEnum):
    """The words that describe one column to the scanner."""

    # Where its float64 values go, or for text the int32 offset of each cell's end.
    VALUES = 0
    # Where the bytes of its text go; 0 for a column of numbers.
    TEXT = 1
    # For text, the bytes written so far. For numbers, the one short word, such as NA, that stood in for any.
    NOTE = 2
    # For numbers, whether some cell has a decimal mark or an exponent.
    HAS_FLOAT = 3
    # For numbers, whether some cell has a leading zero or an exponent.
    HAS_ODD_SPELLING = 4


@cache
def powers_of_ten() -> Array:
    """Each as a float and what that float misses, which together hold 106 bits."""
    exact = [Fraction(10) ** power for power in range(-_LARGEST_POWER, _LARGEST_POWER + 1)]
    return np.array([(float(power), float(power - Fraction(float(power)))) for power in exact])


@cache
def scanner_module(separator: int, decimal: int) -> str:
    """`lines(text, size)` counts line feeds. `scan(text, size, columns, width, powers)` gives the number of rows.

    The text must end in a line feed, which stops every loop over a cell. A space as the separator stands for any run
    of blanks.
    """
    module = Module()
    _count_lines(Function(module, "lines", ["ptr %text", "i64 %size"], "i64"))
    parameters = ["ptr %text", "i64 %size", "ptr %columns", "i64 %width", "ptr %powers"]
    _Scanner(Function(module, "scan", parameters, "i64"), separator, decimal).rows()
    return str(module)


def _count_lines(f: Function) -> None:
    def count(lanes: int, start: Int, stop: Int, total: Int) -> str:
        def turn(at: str, totals: list[str]) -> list[str]:
            text = f.let(f"load <{lanes} x i8>, ptr {f.offset('%text', at)}, align 1")
            hits = f.let(f"icmp eq <{lanes} x i8> {text}, splat (i8 {_LINE_FEED})")
            bits = f.let(f"zext i{lanes} {f.let(f'bitcast <{lanes} x i1> {hits} to i{lanes}')} to i64")
            return [str(f.add(totals[0], f.call("i64", "llvm.ctpop.i64", ("i64", bits))))]

        return f.loop(start, stop, lanes, turn, [("i64", str(total))])[0]

    whole = f.let("and i64 %size, -32")
    f.do(f"ret i64 {count(1, whole, '%size', count(32, 0, whole, 0))}")


class _Scanner:
    def __init__(self, function: Function, separator: int, decimal: int) -> None:
        self._f, self._separator, self._decimal = function, separator, decimal
        self._is_padded = separator == ord(" ")
        self._separators = _BLANKS if self._is_padded else bytes([separator])

    def rows(self) -> None:
        f = self._f

        def row(at: str, number: str) -> list[Int]:
            def cell(column: str, state: list[str]) -> list[str]:
                slots = f.offset("%columns", f.multiply(column, len(Slot)), "i64")
                is_number = f.test(f.word(slots, Slot.TEXT), "eq", 0)
                (end,) = f.either(
                    is_number,
                    lambda: self._number(state[0], slots, number),
                    lambda: self._text(state[0], slots, number),
                )
                is_last = f.test(f.add(column, 1), "eq", "%width")
                (end,) = f.either(is_last, lambda: [self._line_end(end)], lambda: [self._cell_end(end)])
                return [end]

            return [f.loop(0, "%width", 1, cell, [("i64", self._past_padding(at))])[0], f.add(number, 1)]

        f.do(f"ret i64 {f.repeat([0, 0], lambda at, _: f.test(at, 'slt', '%size'), row)[1]}")

    def _line_end(self, at: str) -> Int:
        end = self._past(self._past_padding(at), _RETURN)
        return self._past_required(end, _LINE_FEED)

    def _cell_end(self, at: str) -> Int:
        if not self._is_padded:
            return self._past_required(at, self._separator)
        end = self._past_padding(at)
        self._give_up_if(self._f.let(f"or i1 {self._f.test(end, 'eq', at)}, {self._is_any(end, _LINE_FEED, _RETURN)}"))
        return end

    def _past_padding(self, at: str) -> str:
        if not self._is_padded:
            return at
        return self._f.repeat([at], lambda at: self._is_any(at, *_BLANKS), lambda at: [self._f.add(at, 1)])[0]

    def _past_required(self, at: Int, wanted: int) -> Int:
        self._give_up_if(self._f.test(self._byte(at), "ne", wanted))
        return self._f.add(at, 1)

    def _give_up_if(self, condition: str) -> None:
        self._f.leave_if(condition, f"ret i64 {GIVES_UP}")

    def _byte(self, at: Int) -> str:
        byte = self._f.let(f"load i8, ptr {self._f.offset('%text', at)}")
        return self._f.let(f"zext i8 {byte} to i64")

    def _is_any(self, at: Int, *wanted: int) -> str:
        byte, found = self._byte(at), "false"
        for each in wanted:
            found = self._f.let(f"or i1 {found}, {self._f.test(byte, 'eq', each)}")
        return found

    def _is_inside(self, at: Int, *ends: int) -> str:
        """Whether the byte goes on with a cell. A zero byte ends it too, so that the scanner gives up."""
        return self._f.let(f"xor i1 {self._is_any(at, *ends, _LINE_FEED, _RETURN, _QUOTE, 0)}, true")

    def _past(self, at: Int, *wanted: int) -> Int:
        return self._f.either(self._is_any(at, *wanted), lambda: [self._f.add(at, 1)], lambda: [at])[0]

    def _digits(self, at: Int, value: Int, is_checked: bool = False) -> list[str]:
        """The position after them, and `value` with them appended. Unchecked, over nineteen may wrap round."""
        f = self._f

        def digit(at: str) -> str:
            return f.subtract(self._byte(at), ord("0"))

        def append(at: str, value: str) -> list[Int]:
            if is_checked:
                self._give_up_if(f.test(value, "uge", 10**18))
            return [f.add(at, 1), f.let(f"add i64 {f.let(f'mul i64 {value}, 10')}, {digit(at)}")]

        return f.repeat([at, value], lambda at, _: f.test(digit(at), "ult", 10), append)

    def _number(self, cell: str, slots: str, row: str) -> list[Int]:
        f, is_quoted, start = self._f, self._is_any(cell, _QUOTE), self._past(cell, _QUOTE)
        is_negative = self._is_any(start, ord("-"))
        first = f.add(start, f.let(f"zext i1 {is_negative} to i64"))
        point, whole = self._digits(first, 0)

        def fraction() -> list[Int]:
            f.set_word(slots, Slot.HAS_FLOAT, 1)
            end, digits = self._digits(f.add(point, 1), whole)
            return [end, digits, f.subtract(f.add(point, 1), end)]

        def exponent(at: str, power: str) -> list[Int]:
            f.set_word(slots, Slot.HAS_FLOAT, 1)
            f.set_word(slots, Slot.HAS_ODD_SPELLING, 1)
            begin = self._past(f.add(at, 1), ord("+"), ord("-"))
            end, size = self._digits(begin, 0, is_checked=True)
            self._give_up_if(f.let(f"or i1 {f.test(end, 'eq', begin)}, {f.test(size, 'ugt', 1000)}"))
            return [end, f.add(power, f.choose(self._is_any(f.add(at, 1), ord("-")), f.subtract(0, size), size))]

        def value() -> list[Int]:
            has_fraction = self._is_any(point, self._decimal)
            if self._decimal == self._separator:
                has_fraction = f.let(f"and i1 {has_fraction}, {is_quoted}")
            at, digits, power = f.either(has_fraction, fraction, lambda: [point, whole, 0])
            with f.when(f.test(f.subtract(at, first), "sgt", 19)):
                # It still fits if it starts with zeros.
                after, whole_again = self._digits(first, 0, is_checked=True)
                self._digits(self._past(after, self._decimal), whole_again, is_checked=True)
            end, power = f.either(self._is_any(at, *b"eE"), lambda: exponent(at, power), lambda: [at, power])
            # A long whole number may be a label, whose last digits a float would lose.
            self._give_up_if(f.let(f"and i1 {f.test(end, 'eq', at)}, {f.test(whole, 'uge', LONG)}"))
            with f.when(f.let(f"and i1 {self._is_any(first, ord('0'))}, {f.test(point, 'sgt', f.add(first, 1))}")):
                f.set_word(slots, Slot.HAS_ODD_SPELLING, 1)
            sign = f.choose(is_negative, -(1 << 63), 0)
            return [end, f.let(f"or i64 {self._scaled(digits, power)}, {sign}")]

        end, bits = f.either(f.test(point, "sgt", first), value, lambda: [self._gap(start, slots), _NAN_BITS])
        f.set_word(f.word(slots, Slot.VALUES, "ptr"), row, bits)
        return [*f.either(is_quoted, lambda: [self._past_required(end, _QUOTE)], lambda: [end])]

    def _scaled(self, digits: str, power: str) -> str:
        """The bits of the float nearest to digits * 10 ** power."""
        f = self._f

        def quotient() -> list[Int]:
            """Both floats are exact, so the division rounds only once."""
            scale = f.word("%powers", f.multiply(f.subtract(_LARGEST_POWER, power), 2), "double")
            value = f.let(f"fdiv double {f.let(f'sitofp i64 {digits} to double')}, {scale}")
            return [f.let(f"bitcast double {value} to i64")]

        is_short = f.let(f"and i1 {f.test(digits, 'ult', 2**53)}, {f.test(f.subtract(0, power), 'ule', 22)}")
        return f.either(is_short, quotient, lambda: [self._scaled_finely(digits, power)])[0]

    def _scaled_finely(self, digits: str, power: str) -> str:
        """In twice the precision. It gives up on a number that is too near a tie to call."""
        f = self._f

        def fused(a: str, b: str, c: str) -> str:
            return f.call("double", "llvm.fma.f64", ("double", a), ("double", b), ("double", c))

        place = f.add(power, _LARGEST_POWER)
        self._give_up_if(f.test(place, "ugt", 2 * _LARGEST_POWER))
        high, low = (f.word("%powers", f.add(f.multiply(place, 2), half), "double") for half in (0, 1))
        rounded = f.let(f"uitofp i64 {digits} to double")
        missed = f.let(f"sub i64 {digits}, {f.let(f'fptoui double {rounded} to i64')}")
        rest = f.let(f"sitofp i64 {missed} to double")
        head = f.let(f"fmul double {rounded}, {high}")
        tail = fused(rest, high, fused(rounded, low, fused(rounded, high, f.let(f"fneg double {head}"))))
        above, below = (f.let(f"fadd double {head}, {fused(head, doubt, tail)}") for doubt in ("1.0e-30", "-1.0e-30"))
        self._give_up_if(f.let(f"fcmp one double {above}, {below}"))
        return f.let(f"bitcast double {above} to i64")

    def _gap(self, start: Int, slots: str) -> str:
        """An empty cell, or the column's one word for a gap. Whether that word is one, Python decides."""
        f = self._f

        def append(at: str, word: str) -> list[Int]:
            self._give_up_if(f.test(word, "uge", 1 << 48))
            return [f.add(at, 1), f.add(f.multiply(word, 256), self._byte(at))]

        end, word = f.repeat([start, 0], lambda at, _: self._is_inside(at, *self._separators), append)
        with f.when(f.test(word, "ne", 0)):
            known = f.word(slots, Slot.NOTE)
            self._give_up_if(f.let(f"and i1 {f.test(known, 'ne', 0)}, {f.test(known, 'ne', word)}"))
            f.set_word(slots, Slot.NOTE, word)
        return end

    def _text(self, start: str, slots: str, row: str) -> list[Int]:
        """A bare cell, or one in quotes with no quote or line end inside."""
        f, text = self._f, self._f.word(slots, Slot.TEXT, "ptr")

        def copied(start: Int, *ends: int) -> list[str]:
            def append(at: str, used: str) -> list[Int]:
                f.do(f"store i8 {f.let(f'trunc i64 {self._byte(at)} to i8')}, ptr {f.offset(text, used)}")
                return [f.add(at, 1), f.add(used, 1)]

            return f.repeat([start, f.word(slots, Slot.NOTE)], lambda at, _: self._is_inside(at, *ends), append)

        def quoted() -> list[Int]:
            end, used = copied(f.add(start, 1))
            return [self._past_required(end, _QUOTE), used]

        end, used = f.either(self._is_any(start, _QUOTE), quoted, lambda: copied(start, *self._separators))
        f.set_word(slots, Slot.NOTE, used)
        place = f.offset(f.word(slots, Slot.VALUES, "ptr"), row, "i32")
        f.do(f"store i32 {f.let(f'trunc i64 {used} to i32')}, ptr {place}")
        return [end]
