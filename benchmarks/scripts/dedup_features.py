from omnitable import ops

near = ops.near_duplicate("text")
exact = ops.exact_duplicate("text")
lines = ops.repeated_lines("text")
