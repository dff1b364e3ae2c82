"""Builds a model from a peer's copy of it, with each tensor fetched straight into the memory that the model uses.

farbuf cp -r MODEL_FOLDER far://NODE/smollm
python load_weights.py far://NODE/smollm
"""

import argparse
import json

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import farbuf

ALIGNMENT = 256


def fetch_weights(node, url, memory):
    """Fetches all the tensors, from any number of shards, with one allocation and one copy."""
    tensors = list(node.tensors(url).values())
    offsets = [0]
    for tensor in tensors:
        offsets.append(offsets[-1] + tensor.size + -tensor.size % ALIGNMENT)
    region = node.alloc(offsets.pop(), memory=memory)
    placed = list(zip(tensors, offsets, strict=True))
    receipt = node.copy(tensors, [region.slice(offset, tensor.size) for tensor, offset in placed])

    whole = torch.from_dlpack(region)
    weights = {
        tensor.name: whole[offset : offset + tensor.size].view(getattr(torch, tensor.dtype_name)).view(tensor.shape)
        for tensor, offset in placed
    }
    return weights, receipt


def build_model(node, url, weights):
    remote = node.lookup(f"{url}/config.json")
    node.copy(remote, text := bytearray(remote.size))
    with next(iter(weights.values())).device:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(text)))
    model.load_state_dict(weights, strict=False, assign=True)
    model.tie_weights()
    fetched = {tensor.data_ptr() for tensor in weights.values()}
    if missing := [name for name, parameter in model.named_parameters() if parameter.data_ptr() not in fetched]:
        raise SystemExit(f"{url} lacks {', '.join(missing)}")
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the model's folder on a peer")
    parser.add_argument("--memory", default="cuda:0" if torch.cuda.is_available() else "host")
    args = parser.parse_args()

    with farbuf.open() as node:
        weights, receipt = fetch_weights(node, args.url, args.memory)
        print(f"{len(weights)} tensors, {receipt.bytes} bytes, by {receipt.path.transport} into {args.memory} memory")
        model = build_model(node, args.url.rstrip("/"), weights)
        with torch.no_grad():
            logits = model(torch.tensor([[1, 2, 3]], device=model.device)).logits
        print(f"after the tokens 1, 2, 3 comes {logits[0, -1].argmax().item()}")


if __name__ == "__main__":
    main()
