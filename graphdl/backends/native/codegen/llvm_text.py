"""A small writer of LLVM's text form, which is several times quicker to make than llvmlite's own objects."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

# A 64-bit integer: the name of a value, or a number.
Int = str | int


class Module:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        # Without the last two, LLVM splits 512-bit vectors on processors that prefer narrower ones.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join([*self.declarations.values(), *map(str, self.functions), attributes])


class Function:
    """An LLVM function being written. Instructions are appended to its current block."""

    def __init__(
        self,
        module: Module,
        name: str,
        parameters: Sequence[str],
        returns: str = "void",
        skip_optimisation: bool = False,
    ) -> None:
        self.module, self.name = module, name
        self.block = "entry"
        attributes = "noinline optnone #0" if skip_optimisation else "#0"
        self._head = [f"define {returns} @{name}({', '.join(parameters)}) {attributes} {{", "entry:"]
        self._lines: list[str] = []
        self._early: dict[str, str] = {}
        self._numbers = itertools.count()
        module.functions.append(self)

    def __str__(self) -> str:
        return "\n".join([*self._head, *self._lines, "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def on_entry(self, instruction: str) -> str:
        """Emit an instruction once, at the start of the function, and return its value."""
        if instruction not in self._early:
            self._early[instruction] = name = f"%v{next(self._numbers)}"
            self._head.append(f"{name} = {instruction}")
        return self._early[instruction]

    def allocate(self, kind: str) -> str:
        """Reserve stack memory at the start of the function."""
        name = f"%v{next(self._numbers)}"
        self._head.append(f"{name} = alloca {kind}")
        return name

    def call(self, returns: str, callee: str, *arguments: tuple[str, Int]) -> str:
        """Call a function that is defined elsewhere: an intrinsic, or one from the C library."""
        self.module.declarations[callee] = f"declare {returns} @{callee}({', '.join(kind for kind, _ in arguments)})"
        call = f"call {returns} @{callee}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if returns == "void":
            self.do(call)
            return ""
        return self.let(call)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def add(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self.let(f"add nsw i64 {a}, {b}")

    def multiply(self, a: Int, b: int) -> Int:
        return a * b if isinstance(a, int) else a if b == 1 else 0 if b == 0 else self.let(f"mul nsw i64 {a}, {b}")

    def minimum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.call("i64", "llvm.smin.i64", ("i64", a), ("i64", b))

    def offset(self, pointer: str, count: Int, element: str = "i8") -> str:
        return pointer if count == 0 else self.let(f"getelementptr {element}, ptr {pointer}, i64 {count}")

    def word(self, pointer: str, position: Int, kind: str = "i64") -> str:
        """Load one entry of a table of 64-bit words."""
        return self.let(f"load {kind}, ptr {self.offset(pointer, position, 'i64')}")

    def loop(
        self,
        start: Int,
        stop: Int,
        step: int,
        body: Callable[[str, list[str]], Sequence[str] | None],
        carried: Sequence[tuple[str, str]] = (),
    ) -> list[str]:
        """`for i in range(start, stop, step)`. The body maps the carried (type, value)s to their next values."""
        before, head, after = self.block, self.label(), self.label()
        is_sure = isinstance(start, int) and isinstance(stop, int) and start < stop
        enters = "true" if is_sure else self.let(f"icmp slt i64 {start}, {stop}")
        self.do(f"br label %{head}" if is_sure else f"br i1 {enters}, label %{head}, label %{after}")
        self.enter(head)
        first_phi, initial = len(self._lines), [("i64", str(start)), *carried]
        counter, *values = (self.let(f"phi {kind} [{value}, %{before}]") for kind, value in initial)
        results = list(body(counter, values) or [])
        following = self.let(f"add nsw i64 {counter}, {step}")
        self.do(f"br i1 {self.let(f'icmp slt i64 {following}, {stop}')}, label %{head}, label %{after}")
        last = self.block
        for position, value in enumerate([following, *results]):
            self._lines[first_phi + position] += f", [{value}, %{last}]"
        self.enter(after)
        if is_sure:
            return results
        pairs = zip(carried, results, strict=True)
        return [self.let(f"phi {kind} [{old}, %{before}], [{new}, %{last}]") for (kind, old), new in pairs]

    def repeat(self, initial: Sequence[Int], test: Callable[..., str], body: Callable[..., Sequence[Int]]) -> list[str]:
        """`while test(*state): state = body(*state)`, for a state of 64-bit integers."""
        before, head, inside, after = self.block, self.label(), self.label(), self.label()
        self.do(f"br label %{head}")
        self.enter(head)
        first_phi = len(self._lines)
        state = [self.let(f"phi i64 [{value}, %{before}]") for value in initial]
        self.do(f"br i1 {test(*state)}, label %{inside}, label %{after}")
        self.enter(inside)
        for position, value in enumerate(body(*state)):
            self._lines[first_phi + position] += f", [{value}, %{self.block}]"
        self.do(f"br label %{head}")
        self.enter(after)
        return state

    def either(self, condition: str, yes: Callable[[], Sequence[Int]], no: Callable[[], Sequence[Int]]) -> list[str]:
        """The 64-bit integers that one of two branches gives."""
        labels, after = [self.label(), self.label()], self.label()
        self.do(f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}")
        arrivals = []
        for label, branch in zip(labels, (yes, no), strict=True):
            self.enter(label)
            arrivals.append([f"[{value}, %{self.block}]" for value in branch()])
            self.do(f"br label %{after}")
        self.enter(after)
        return [self.let(f"phi i64 {first}, {second}") for first, second in zip(*arrivals, strict=True)]

    def test(self, a: Int, relation: str, b: Int) -> str:
        return self.let(f"icmp {relation} i64 {a}, {b}")

    def choose(self, condition: str, a: Int, b: Int) -> str:
        return self.let(f"select i1 {condition}, i64 {a}, i64 {b}")

    def subtract(self, a: Int, b: Int) -> str:
        return self.let(f"sub nsw i64 {a}, {b}")

    def set_word(self, pointer: str, position: Int, value: Int, kind: str = "i64") -> None:
        self.do(f"store {kind} {value}, ptr {self.offset(pointer, position, 'i64')}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        taken, after = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{taken}, label %{after}")
        self.enter(taken)
        yield
        self.do(f"br label %{after}")
        self.enter(after)

    def leave_if(self, condition: str, instruction: str = "ret void") -> None:
        taken, after = self.label(), self.label()
        self.do(f'br i1 {condition}, label %{taken}, label %{after}, !prof !{{!"branch_weights", i32 1, i32 999}}')
        self.enter(taken)
        self.do(instruction)
        self.enter(after)
