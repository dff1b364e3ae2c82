"""Usage: real_data.py FOLDER. Writes a public model's weights and KV cache there, for the compression benchmarks."""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 1024
PROMPTS = ["README.md", "docs/architecture.md", "docs/api.md"]


def save(path: Path, tensors: list[torch.Tensor], dtype: torch.dtype) -> None:
    with path.open("wb") as file:
        for tensor in tensors:
            file.write(tensor.to(dtype).contiguous().view(torch.uint8).numpy().tobytes())


@torch.no_grad()  # type: ignore[untyped-decorator]
def main(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    cache = []
    for prompt in PROMPTS:
        tokens = tokenizer((Path(__file__).parents[2] / prompt).read_text(), return_tensors="pt").input_ids[:, :TOKENS]
        for layer in model.model(tokens, use_cache=True).past_key_values.layers:
            # Order the values by token and then by head, as in a paged KV cache.
            cache += [layer.keys.transpose(1, 2), layer.values.transpose(1, 2)]
    save(folder / "weights.bf16", list(model.parameters()), torch.bfloat16)
    for name, dtype in {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}.items():
        save(folder / f"kv.{name}", cache, dtype)
    save(folder / "kv.fp8", cache, torch.float8_e4m3fn)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
