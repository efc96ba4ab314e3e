"""Print a model's training step after each pass of the compiler: python tools/show_passes.py MODEL.dlm ROWS

The sizes of the model's inputs must be numbers. Tiles are chosen for AVX2, so the listing is the same on any machine.
"""

import sys
from pathlib import Path

import graphdl
from graphdl.backends.native.codegen.timing import describe
from graphdl.backends.native.compiler import plan
from graphdl.backends.native.ir.kernel import Kernel
from graphdl.backends.native.passes.lower import lower
from graphdl.backends.native.schedule.allocate import allocate
from graphdl.backends.native.schedule.phases import Phase
from graphdl.backends.native.target import Target
from graphdl.graph import Program, show, walk
from graphdl.training.optimizers import Sgd
from graphdl.training.train_step import build_step

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")


def primitives(program: Program) -> list[str]:
    nodes = [node for node in walk(program.roots) if node.operands]
    names = {node: f"t{number}" for number, node in enumerate(nodes)}

    def name(node) -> str:
        return names.get(node) or str(node.attrs.get("name", node.attrs.get("value", node.attrs.get("of"))))

    return [f"{names[x]}: {show(x.shape)} = {x.op.name}({', '.join(map(name, x.operands))})" for x in nodes]


def phases(program: Program, rows: int) -> list[str]:
    planned, lines = plan(program, rows, AVX2), []
    for phase in (phase for phase in planned.phases if isinstance(phase, Phase)):
        lines.append("on one thread:" if len(phase.work_items) == 1 else f"in {len(phase.work_items)} work items:")
        for stage in phase.stages:
            blocks = stage.blocks
            lines += [f"  blocks of {blocks.size} {'rows' if blocks.per_row else 'columns'}:"] * (blocks.extent > 1)
            for kernel in stage.kernels:
                counts = planned.tiler.best(kernel, may_pack=False).counts
                loops = " x ".join(str(axis.extent) for axis in kernel.axes) or "1"
                tile = " x ".join(str(counts.get(axis, 1)) for axis in kernel.axes) or "1"
                lines.append(
                    f"{'    ' if blocks.extent > 1 else '  '}{describe(kernel).work}: {loops}, in tiles of {tile}"
                )
    memory = allocate(planned.phases, planned.row_count)
    return [*lines, f"arena: {memory.arena_bytes:,} bytes; scratch: {memory.scratch_bytes:,} bytes a thread"]


def listing(source: str, rows: int) -> str:
    graph = graphdl.loads(source).declarations
    program = build_step(graph, Sgd(), False, "float32", dict.fromkeys(graph.inputs, "float32")).program
    kernels = [call.text for call in lower(program, rows).calls if isinstance(call, Kernel)]
    sections = {"primitives": primitives(program), "kernels": kernels, "phases": phases(program, rows)}
    return "\n\n".join("\n".join([f"# {title}", *lines]) for title, lines in sections.items())


if __name__ == "__main__":
    print(listing(Path(sys.argv[1]).read_text("utf-8"), int(sys.argv[2])))
