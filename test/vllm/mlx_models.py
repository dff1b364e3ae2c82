import shutil

import huggingface_hub
import torch
import transformers
from servers import GPT2


def save_for_mlx(name, folder):
    """Saves a model with the tensor names that mlx-lm expects. It uses float32, as vLLM does in these tests."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    (model.transformer if name == GPT2 else model).save_pretrained(folder)
    # Use the original config.json: this version of Transformers saves the RoPE base where mlx-lm does not look.
    shutil.copy(huggingface_hub.hf_hub_download(name, "config.json"), folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return folder
