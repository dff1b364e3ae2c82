"""Moves one request's KV cache between inference engines. It imports no engine; farbuf.vllm and farbuf.mlx use it."""
