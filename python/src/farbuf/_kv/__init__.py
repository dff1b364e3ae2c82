"""Moves one request's KV cache between inference engines, without importing any. Used by farbuf.vllm and farbuf.mlx."""
