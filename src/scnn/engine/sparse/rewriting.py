"""Rewriting a backbone's graph so that it takes a layout beside its input, and computes only that layout's rows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor, fx, nn

from scnn.engine.epilogues import Epilogue
from scnn.engine.fusion import Chain, find_chains, finished, input_of, quantised_maps, replace_chain, shapes_of
from scnn.engine.int8 import Range
from scnn.engine.operations import Kernels
from scnn.engine.sparse import blocks
from scnn.network.tracing import frame_dependent, operation_name
from scnn.schemes.motion import SPATIAL_FUNCTIONS

SPATIAL_OPERATIONS = (*SPATIAL_FUNCTIONS, "Conv2d", "MaxPool2d", "AvgPool2d")


class SparseNetwork(NamedTuple):
    """A rewritten graph. It takes a `Motion` if it has a stem, and otherwise the normalised images."""

    graph: fx.GraphModule
    has_stem: bool


def rewrite(
    traced: fx.GraphModule,
    kernels: Kernels,
    example: Tensor,
    stem_for: Callable[[nn.Conv2d, Epilogue], nn.Module],
    ranges: Mapping[str, Range],
) -> SparseNetwork:
    """Replace each chain that our kernels can run by a block. The example shows the maps' shapes.

    `ranges` ask for int8 between the blocks.
    """
    pixels, shapes, dependent = input_of(traced), shapes_of(traced, example), frame_dependent(traced)
    chains = find_chains(traced, shapes)
    chains = [chain for chain in chains if shapes[chain.nodes[0]][:-3] == example.shape[:1]]  # a map for each image
    readers = [chain for chain in chains if list(pixels.users) == chain.nodes[:1]]
    stem = next((chain for chain in readers if blocks.suits_stem(chain.layer) and not chain.residual), None)
    chains = [chain for chain in chains if chain is stem or blocks.suits(chain.layer)]
    in_whole_words = [chain for chain in chains if chain.layer.in_channels % 4 == 0]  # int8 is read four at a time
    quantised = quantised_maps(in_whole_words, _tables_of(chains), ranges)
    epilogues = [chain.epilogue(kernels, quantised) for chain in chains]
    with traced.graph.inserting_after(pixels):
        layout = traced.graph.placeholder("layout")

    # Torch computes the other convolutions and poolings on whole maps, of which the layout's rows are kept.
    for node in dependent.difference(*(chain.nodes for chain in chains)):
        if operation_name(traced, node) in SPATIAL_OPERATIONS:
            with traced.graph.inserting_after(node):
                table = traced.graph.call_method("table_of", (layout, node))
            for user in set(node.users) - {table}:
                user.replace_input_with(node, table)

    for chain, epilogue in zip(chains, epilogues, strict=True):
        block = stem_for(chain.layer, epilogue) if chain is stem else blocks.Convolution(chain.layer, epilogue)
        replace_chain(traced, chain, blocks.with_pooling(block, epilogue), layout)
    return SparseNetwork(finished(traced).to(kernels.dtype), stem is not None)


def _tables_of(chains: list[Chain]) -> dict[fx.Node, str]:
    """Name the chains' outputs that are sure to stay tables. Torch may make whole maps of whatever it gets to see."""
    tables: dict[fx.Node, str] = {}
    in_kernels = {node for chain in chains for node in chain.nodes}
    for chain in chains:
        adds_whole_maps = chain.residual is not None and chain.residual not in tables
        if not adds_whole_maps and in_kernels.issuperset(chain.nodes[-1].users):
            tables[chain.nodes[-1]] = chain.name
    return tables
