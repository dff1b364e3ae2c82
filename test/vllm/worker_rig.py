"""Copies one request's KV cache between two pools as the connector does, and checks the result with PyTorch."""

import random
import secrets

import torch

from farbuf._kv import reading
from farbuf._kv.pool import Pool
from farbuf._kv.producer import lease_of


class Engine:
    """Simulates a vLLM server's KV cache. `caches` has a dict of tensors for each rank."""

    def __init__(self, node, caches, specs):
        self.node, self.caches, self.specs = node, caches, specs
        self.pools = [Pool(node, each, specs, rank, len(caches)) for rank, each in enumerate(caches)]

    def allocate(self, tokens, window_starts):
        """Picks random blocks for each cache group. The groups share the pool, so no block is picked twice."""
        name, spec = next(iter(self.specs.items()))
        size, tensor = spec.block_tokens, self.caches[0][name]
        free = random.sample(
            range(1, tensor.shape[0] * tensor.shape[2] // size), k=len(window_starts) * -(-tokens // size)
        )
        return [[0 if at + size <= start else free.pop() for at in range(0, tokens, size)] for start in window_starts]

    def read(self, rank, name, blocks, tokens):
        """Reads the tokens' entries as `[token, head, bytes]` by plain indexing, independently of farbuf."""
        spec, tensor = self.specs[name], self.caches[rank][name]
        token, ids = torch.tensor(tokens), torch.tensor(blocks[spec.group])
        slot = ids[token // spec.block_tokens] * spec.block_tokens + token % spec.block_tokens
        return tensor.view(torch.uint8)[slot // tensor.shape[2], :, slot % tensor.shape[2]]

    def heads(self, rank, name):
        """Returns the range of attention heads that a rank holds."""
        count, total = self.caches[rank][name].shape[1], self.specs[name].total_heads
        first = rank // (len(self.caches) * count // total) * count
        return range(first, first + count)


def assert_moves(theirs, ours, tokens, window_starts=None, **options):
    window_starts = window_starts or [0] * len({spec.group for spec in theirs.specs.values()})
    source, destination = [each.allocate(tokens.stop, window_starts) for each in (theirs, ours)]
    for rank in range(1, len(theirs.caches)):  # as in a real model, ranks that hold the same heads get the same data
        for name, tensor in theirs.caches[rank].items():
            if theirs.heads(rank, name) == theirs.heads(rank - 1, name):
                tensor.view(torch.uint8).copy_(theirs.caches[rank - 1][name].view(torch.uint8))
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    before = [{name: tensor.view(torch.uint8).clone() for name, tensor in cache.items()} for cache in ours.caches]

    shares = [
        theirs.node.share(views, meta={"parts": parts}, name=secrets.token_hex(8))
        for views, parts in (lease_of(pool, source) for pool in theirs.pools)
    ]
    leases = [ours.node.lookup(share.url) for share in shares]
    for rank, pool in enumerate(ours.pools):
        ours.node.copy(*reading.pieces_to_read(leases, pool.parts, destination, tokens, rank), **options)

    for rank, name in [(rank, name) for rank in range(len(ours.caches)) for name in ours.specs]:
        spec = ours.specs[name]
        wanted = range(max(tokens.start, window_starts[spec.group]), tokens.stop)
        whole = {
            head: theirs.read(each, name, source, wanted)[:, index]
            for each in range(len(theirs.caches))
            for index, head in enumerate(theirs.heads(each, name))
        }
        expected = torch.stack([whole[head] for head in ours.heads(rank, name)], 1)
        assert torch.equal(ours.read(rank, name, destination, wanted), expected)
        tensor = ours.caches[rank][name].view(torch.uint8)
        changed_pages = (tensor != before[rank][name]).flatten(1).any(1).nonzero().flatten()
        allowed = {block for ids in destination for block in ids[tokens.start // spec.block_tokens :] if block}
        assert set((changed_pages * tensor.shape[2] // spec.block_tokens).tolist()) <= allowed
    for share in shares:
        share.revoke()
    for pool in (*theirs.pools, *ours.pools):
        pool.free()
