"""Prefill in one process and decode in another. Each layer's KV cache is sent while the next layer computes.

python prefill_decode.py                 both, on this machine
python prefill_decode.py decode          prints a URL and waits
python prefill_decode.py prefill URL     on any machine with the same key
"""

import argparse
import json
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import farbuf


def load(name, device):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device).eval()


def layout_of(model, room):
    """The cache layout that both processes must agree on. A layer's axes are [K or V, head, token, channel]."""
    config = model.config
    shape = [2, config.num_key_value_heads, room, config.head_dim]
    return {"model": config.name_or_path, "dtype": str(model.dtype), "shape": shape}


@torch.no_grad()
def prefill(node, model, tokens, url):
    remote = node.lookup(url)
    _, heads, room, channels = remote.meta["shape"]
    length = tokens.shape[1]
    if remote.meta != layout_of(model, room) or length > room:
        sys.exit(f"{length} tokens of {model.config.name_or_path} do not fit the decoder's {remote.meta}")
    token_bytes = channels * model.dtype.itemsize
    cache, transfers, regions = DynamicCache(config=model.config), [], []

    def send_layer(*_):
        index = len(transfers)
        pair = [cache.layers[index].keys.contiguous(), cache.layers[index].values.contiguous()]
        if pair[0].is_cuda:
            pair = [node.wrap(tensor) for tensor in pair]
            regions.extend(pair)
        # In the decoder's cache, each head has `room` token slots, so consecutive heads are that far apart.
        heads_there = remote.parts[index].pages(length * token_bytes, range(2 * heads), stride=room * token_bytes)
        transfers.append(node.start_copy(pair, heads_there, notify=json.dumps({"layer": index, "length": length})))

    hooks = [layer.register_forward_hook(send_layer) for layer in model.model.layers]
    logits = model(tokens.to(model.device), past_key_values=cache, logits_to_keep=1).logits
    for hook in hooks:
        hook.remove()
    receipts = [transfer.result() for transfer in transfers]
    for region in regions:
        region.free()
    first = json.dumps({"token": logits[0, -1].argmax().item()})
    node.copy(b"", remote.slice(0, 0), notify=first)
    total = sum(receipt.bytes for receipt in receipts)
    print(f"sent {len(receipts)} layers, {total} bytes, by {receipts[0].path.transport}", file=sys.stderr)


@torch.no_grad()
def decode(node, model, room, count, announce):
    layout = layout_of(model, room)
    layer_bytes = torch.Size(layout["shape"]).numel() * model.dtype.itemsize
    layers = range(model.config.num_hidden_layers)
    region = node.alloc(len(layers) * layer_bytes, memory="cuda:0" if model.device.type == "cuda" else "host")
    landed = torch.from_dlpack(region).view(model.dtype).view(len(layers), *layout["shape"])

    cache, tokens = DynamicCache(config=model.config), []
    with node.share([region.slice(i * layer_bytes, layer_bytes) for i in layers], access="write", meta=layout) as share:
        announce(share.url)
        while not tokens:
            event = node.next_event(timeout=600)
            if not isinstance(event, farbuf.Notification):
                sys.exit(f"the prefill did not finish: {event}")
            message = json.loads(event.data)
            if "layer" in message:
                keys, values = landed[message["layer"], :, None, :, : message["length"]]
                cache.update(keys, values, message["layer"])
            else:
                tokens.append(message["token"])
    while len(tokens) < count and tokens[-1] != model.config.eos_token_id:
        logits = model(torch.tensor([tokens[-1:]], device=model.device), past_key_values=cache).logits
        tokens.append(logits[0, -1].argmax().item())
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("role", nargs="?", choices=["prefill", "decode"])
    parser.add_argument("url", nargs="?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one of the Llama family")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--prompt", default="The three largest cities of Japan, by population, are")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--room", type=int, default=512, help="the longest prompt, in tokens")
    parser.add_argument("--listen", help="HOST:PORT at which other machines reach the decoder")
    args = parser.parse_args()
    if args.role == "prefill" and not args.url:
        parser.error("prefill needs the URL that decode printed")

    def announce(url):
        if args.role == "decode":
            print(url, flush=True)
        else:
            subprocess.run([sys.executable, __file__, "prefill", url, *sys.argv[1:]], check=True)

    model = load(args.model, args.device)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    with farbuf.open(listen=args.listen) as node:
        if args.role == "prefill":
            prefill(node, model, tokenizer(args.prompt, return_tensors="pt").input_ids, args.url)
        else:
            tokens = decode(node, model, args.room, args.tokens, announce)
            print(json.dumps({"tokens": tokens, "text": tokenizer.decode(tokens)}))


if __name__ == "__main__":
    main()
