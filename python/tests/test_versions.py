"""A real model under real AdamW steps, followed over tcp."""

import pytest
import torch
import transformers
from support import fails

import farbuf


def load():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.bfloat16)


def assert_equal(follower, trainer):
    for ours, theirs in zip(follower.parameters(), trainer.parameters(), strict=True):
        assert torch.equal(ours.view(torch.int16), theirs.view(torch.int16))


def test_a_follower_is_the_trainer_bit_for_bit(node):
    trainer, served = load(), load()
    # The optimizer works on a copy in float32, as mixed-precision training does.
    trained = [parameter for name, parameter in trainer.named_parameters() if ".h.5." in name]
    masters = [parameter.detach().float() for parameter in trained]
    optimizer = torch.optim.AdamW(masters, lr=1e-6)

    def step():
        tokens = torch.randint(0, 50_000, (1, 8))
        hidden = trainer.transformer(tokens).last_hidden_state
        for master, gradient in zip(masters, torch.autograd.grad(hidden.float().square().mean(), trained), strict=True):
            master.grad = gradient.float()
        optimizer.step()
        for parameter, master in zip(trained, masters, strict=True):
            parameter.data.copy_(master)

    def catch_up(follower, version):
        while (update := follower.next(timeout=120)).version < version.number:
            pass
        update.apply()
        assert_equal(served, trainer)
        return update

    with farbuf.open(listen="127.0.0.1:0") as first:
        first.publish("policy", trainer.state_dict())
        url, address = f"far://{first.address}/policy", first.address
        follower = node.follow(url, dict(served.named_parameters()), transport="tcp")
        assert follower.next(timeout=120).wire_bytes == 0
        for steps in (1, 2):
            for _ in range(steps):
                step()
                version = first.publish("policy", trainer.state_dict())
            served.lm_head.weight.data[5] = 0
            update = catch_up(follower, version)
            assert 1000 < update.wire_bytes < update.bytes / 45
            assert update.bytes == sum(parameter.nbytes for parameter in trainer.parameters())
        assert follower.next(timeout=0) is None

    step()
    with farbuf.open(listen=address) as restarted, follower:
        assert catch_up(follower, restarted.publish("policy", trainer.named_parameters())).version == 1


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
