"""The inner loops of batch traversal, as LLVM vector code.

Numba's vectorizer does not keep these loops in registers. The code is target-independent: LLVM
lowers it to AVX-512, AVX2, NEON or scalar instructions. Arrays must be C-contiguous.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from claimsift.runtime.intrinsics import broadcast_scalar, get_vector_pointer, typed_intrinsic

TILE_SIZE = 32  # rows in one vector
# Seven independent vectors hide a split's latency, and an odd count maps to different cache sets.
BLOCK_SIZE = 7 * TILE_SIZE
# The rank of NaN. In uint16 arithmetic, subtracting MISSING_RANK from all ranks makes NaN the
# lowest, and subtracting MISSING_RANK + 1 makes it the highest.
MISSING_RANK = 2**15

_INT64 = ir.IntType(64)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), TILE_SIZE)
_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), TILE_SIZE)


@typed_intrinsic
def rank_tile(
    typing_context: Any,
    X: Any,
    value_offset: Any,
    keys: Any,
    key_offset: Any,
    key_count: Any,
    ranks: Any,
    rank_offset: Any,
) -> Any:
    """Rank TILE_SIZE consecutive values of one column by comparing each with every key.

    Equivalent to:

        values = X.flat[value_offset :: X.shape[1]][:TILE_SIZE]
        n_below = (keys[key_offset : key_offset + key_count, None] < values).sum(axis=0)
        ranks.flat[rank_offset:][:TILE_SIZE] = where(isnan(values), MISSING_RANK, n_below)
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value_array, key_array, rank_array = (
            context.make_array(signature.args[index])(context, builder, arguments[index])
            for index in (0, 2, 5)
        )
        _, value_offset, _, key_offset, key_count, _, rank_offset = arguments
        values, address = _FLOAT64_VECTOR(None), builder.gep(value_array.data, [value_offset])
        for row in range(TILE_SIZE):
            values = builder.insert_element(values, builder.load(address), _INT64(row))
            address = builder.gep(address, [builder.extract_value(value_array.shape, 1)])
        # Count in floats: LLVM would narrow integers to 16 bits, and then concatenate the masks.
        n_below = cgutils.alloca_once_value(builder, _FLOAT64_VECTOR(None))
        with cgutils.for_range(builder, key_count) as loop:
            key = builder.load(builder.gep(key_array.data, [builder.add(key_offset, loop.index)]))
            key_vector = broadcast_scalar(builder, key, _FLOAT64_VECTOR)
            is_below = builder.fcmp_ordered("<", key_vector, values)
            count = builder.load(n_below)
            incremented = builder.fadd(count, _FLOAT64_VECTOR([1.0] * TILE_SIZE))
            builder.store(builder.select(is_below, incremented, count), n_below)
        result = builder.select(
            builder.fcmp_unordered("uno", values, values),
            _INT16_VECTOR([MISSING_RANK] * TILE_SIZE),
            builder.fptosi(builder.load(n_below), _INT16_VECTOR),
        )
        pointer = get_vector_pointer(builder, rank_array.data, rank_offset, _INT16_VECTOR)
        builder.store(result, pointer, align=2)
        return context.get_dummy_value()

    int64 = types.int64
    return types.none(X, int64, keys, int64, int64, ranks, int64), generate_code


@typed_intrinsic
def traverse_tree(
    typing_context: Any,
    ranks: Any,
    splits: Any,
    first_split: Any,
    split_count: Any,
    leaves: Any,
    leaf_offset: Any,
) -> Any:
    """Find the leaf that each row of a block reaches in one tree.

    Equivalent to this, in uint16 arithmetic that wraps around:

        leaf = zeros(BLOCK_SIZE)
        tree = splits[first_split : first_split + split_count]
        for index, (column, source_leaf, shift, min_rank) in enumerate(tree):
            leaf[(leaf == source_leaf) & (ranks[column] - shift >= min_rank)] = index + 1
        leaves.flat[leaf_offset:][:BLOCK_SIZE] = leaf
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rank_data, split_data, leaf_data = (
            context.make_array(signature.args[index])(context, builder, arguments[index]).data
            for index in (0, 1, 4)
        )
        _, _, first_split, split_count, _, leaf_offset = arguments
        leaves_by_tile = {
            tile: cgutils.alloca_once_value(builder, _INT16_VECTOR(None))
            for tile in range(0, BLOCK_SIZE, TILE_SIZE)
        }
        saturating_subtract = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(_INT16_VECTOR, [_INT16_VECTOR] * 2),
            f"llvm.usub.sat.v{TILE_SIZE}i16",
        )
        leaf_counter = cgutils.alloca_once_value(builder, _INT16_VECTOR(None))
        with cgutils.for_range(builder, split_count) as loop:
            split_offset = builder.mul(builder.add(first_split, loop.index), _INT64(4))
            column, *fields = (
                builder.load(builder.gep(split_data, [builder.add(split_offset, _INT64(field))]))
                for field in range(4)
            )
            source_leaf, shift, min_rank = (
                broadcast_scalar(builder, field, _INT16_VECTOR) for field in fields
            )
            new_leaf = builder.add(builder.load(leaf_counter), _INT16_VECTOR([1] * TILE_SIZE))
            builder.store(new_leaf, leaf_counter)
            column_offset = builder.mul(builder.zext(column, _INT64), _INT64(BLOCK_SIZE))
            column_ranks = builder.gep(rank_data, [column_offset])
            for tile, tile_leaves in leaves_by_tile.items():
                pointer = get_vector_pointer(builder, column_ranks, _INT64(tile), _INT16_VECTOR)
                rank, leaf = builder.load(pointer, align=2), builder.load(tile_leaves)
                # Test both conditions in one comparison: comparison throughput is the bottleneck.
                deficit = builder.call(saturating_subtract, [min_rank, builder.sub(rank, shift)])
                mismatch = builder.or_(deficit, builder.xor(leaf, source_leaf))
                goes_right = builder.icmp_unsigned("==", mismatch, _INT16_VECTOR(None))
                builder.store(builder.select(goes_right, new_leaf, leaf), tile_leaves)
        for tile, tile_leaves in leaves_by_tile.items():
            offset = builder.add(leaf_offset, _INT64(tile))
            pointer = get_vector_pointer(builder, leaf_data, offset, _INT16_VECTOR)
            builder.store(builder.load(tile_leaves), pointer, align=2)
        return context.get_dummy_value()

    int64 = types.int64
    return types.none(ranks, splits, int64, int64, leaves, int64), generate_code
