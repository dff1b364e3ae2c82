"""Moves a request's KV cache between inference engines, for farbuf.vllm and farbuf.mlx. Imports neither engine."""
