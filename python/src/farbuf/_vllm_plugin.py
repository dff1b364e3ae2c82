"""The entry point that every vLLM process runs at start-up. It is outside `farbuf.vllm`, which is slow to import."""


def register() -> None:
    try:
        from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory, WeightTransferTrainerFactory
    except ImportError:  # an older vLLM must still start with farbuf installed
        return

    for factory, module, name in (
        (WeightTransferEngineFactory, "farbuf.vllm._weight_worker", "FarbufWeightTransferEngine"),
        (WeightTransferTrainerFactory, "farbuf.vllm._weight_trainer", "FarbufTrainerEngine"),
    ):
        if "farbuf" not in factory._registry:  # vLLM may load its plugins more than once
            factory.register_engine("farbuf", module, name)
