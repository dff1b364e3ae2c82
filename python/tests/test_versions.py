"""Tests `publish` and `follow`. One test trains a real model with AdamW, and sends its versions over tcp."""

import copy

import pytest
import torch
import transformers
from forwarder import Forwarder
from support import fails

import farbuf


def load():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.bfloat16)


def differences(model, other):
    pairs = zip(model.parameters(), other.parameters(), strict=True)
    return sum(int(torch.count_nonzero(a.view(torch.int16) ^ b.view(torch.int16))) for a, b in pairs)


def test_a_follower_is_the_trainer_bit_for_bit(node):
    trainer, served = load(), load()
    size = sum(parameter.nbytes for parameter in trainer.parameters())
    # The optimizer updates float32 master weights, as in mixed-precision training. Their low bits are randomized,
    # because after many steps a master weight lies anywhere between two bf16 values.
    torch.manual_seed(0)
    trained = copy.deepcopy(trainer).float()
    for master in trained.parameters():
        master.data.view(torch.int32).add_(
            torch.empty_like(master, dtype=torch.int16).random_(-32767, 32768) * (master != 0)
        )
    optimizer = torch.optim.AdamW(trained.parameters(), lr=1e-6, fused=True)

    def step():
        tokens = torch.randint(0, 50_000, (1, 8))
        trained(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        trainer.load_state_dict(trained.state_dict())

    def catch_up(follower, version):
        """Applies `version`, and returns the bytes that crossed the network as a fraction of the model's size."""
        before = wire.carried
        while (update := follower.next(timeout=120)).version < version.number:
            pass
        served.lm_head.weight.data[5] = 0
        update.apply()
        assert differences(served, trainer) == 0
        assert update.bytes == size
        return (wire.carried - before) / size

    def follow(through):
        return through.follow(f"far://{wire.address}/policy", served.named_parameters(), transport="tcp")

    with farbuf.open(listen="127.0.0.1:0") as first, Forwarder(first.address) as wire:
        with farbuf.open(private=True) as short_lived, follow(short_lived) as follower:
            assert catch_up(follower, first.publish("policy", trainer.state_dict())) < 0.001
            step()
            changed = differences(served, trainer) / (size / 2)
            moved = catch_up(follower, first.publish("policy", trainer.state_dict()))
            print(f"one step changed {changed:.2%} of the values, and moved 1/{1 / moved:.0f} of the bytes")
            assert 0.003 < changed < 0.02
            assert moved < changed / 0.01 / 45

        for _ in range(2):
            step()
            version = first.publish("policy", trainer.state_dict())
        follower = follow(node)  # the worker has restarted, two versions behind
        assert catch_up(follower, version) < 2 * changed / 0.01 / 45
        assert follower.next(timeout=0) is None
        first.close()

        trainer.lm_head.weight.data[9] += 1
        with farbuf.open(listen="127.0.0.1:0") as restarted, follower:
            wire.target = restarted.address
            version = restarted.publish("policy", trainer.named_parameters())
            assert version.number == 1
            catch_up(follower, version)
            for parameter in trainer.parameters():
                parameter.data.view(torch.int16).add_(1)
            moved = catch_up(follower, restarted.publish("policy", trainer.named_parameters()))
            print(f"with every value changed, {moved:.4f} of the bytes moved")
            assert moved < 1.001


def test_a_rank_follows_its_slices_into_a_fused_tensor(node, other):
    weights = {name: torch.randn(8, 6) for name in ("q", "k", "o", "elsewhere")}
    url = other.publish("ranks", weights).url
    fused, out = torch.zeros(8, 6), torch.zeros(8, 3)
    mine, offsets = {"q": fused[:4], "k": fused[4:], "o": out}, {"q": (4, 0), "k": (4, 0), "o": (0, 3)}
    with node.follow(url, mine, offsets=offsets, partial=True) as follower:
        follower.next(timeout=60).apply()
    assert torch.equal(fused, torch.cat([weights["q"][4:], weights["k"][4:]]))
    assert torch.equal(out, weights["o"][:, 3:])
    with fails("INVALID", "'v' has offsets"):
        node.follow(url, mine, offsets={"v": (0, 0)})

    with node.follow(url) as follower:
        update = follower.next(timeout=60)
        assert update.tensors["o"] == {"size": 192, "dtype": "float32", "shape": [8, 6]}
        update.read("o", fused)
    assert torch.equal(fused, weights["o"])


def test_tensors_may_move_and_change_their_order_between_versions(node, other):
    def drawn(*names):
        return {name: torch.randn(0 if name == "empty" else 5) for name in names}

    first, mine = drawn("a", "empty", "b"), drawn("a", "empty", "b")
    with other.follow(node.publish("moving", first).url, mine) as follower:
        for weights in (first, first, drawn("a", "empty", "b"), drawn("b", "empty", "a"), first):
            weights["a"] += 1
            number = node.publish("moving", weights).number
            while (update := follower.next(timeout=60)).version < number:
                pass
            update.apply()
            assert all(torch.equal(mine[name], weights[name]) for name in weights)
    with fails("INVALID", "a is published as float32"):
        node.publish("moving", first | {"a": first["a"].view(torch.int32)})


def test_differences_are_listed_and_an_old_update_is_refused(node, other):
    url = other.publish("small", {"a": torch.zeros(2, 3), "b": torch.zeros(3), "empty": torch.zeros(0)}).url
    wrong = {"a": torch.zeros(3, 2), "c": torch.zeros(1), "empty": torch.zeros(0)}
    with (
        node.follow(url, wrong) as follower,
        fails("INVALID", r"a is published as float32 \[2, 3\].*c is not.*b is missing"),
    ):
        follower.next(timeout=60)

    mine = {"a": torch.ones(2, 3), "b": torch.ones(3), "empty": torch.zeros(0)}
    with node.follow(url, mine) as follower:
        old = follower.next(timeout=60)
        assert mine["a"].all()
        other.publish("small", {"a": torch.full((2, 3), 7.0), "b": torch.zeros(3), "empty": torch.zeros(0)})
        new = follower.next(timeout=60)
        with fails("STALE"):
            old.apply()
        new.apply()
        assert (mine["a"] == 7).all()
    with pytest.raises(farbuf.FarbufError, match="closed"):
        follower.next(timeout=0)
