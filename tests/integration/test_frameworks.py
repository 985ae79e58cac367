"""Frameworks that call `torch.compile` themselves, or drive a traced module. One that isn't installed is skipped."""

import pytest
import torch
import transformers
from torch import nn

import tracer
from differential import assert_same

pytestmark = pytest.mark.filterwarnings("ignore", "error::tracer.TracerWarning")


def compare(program, routed=True):
    """Runs `program(compiles)` both ways, and gives the report of the compiled run."""
    torch.manual_seed(0)
    expected = program(False)
    torch.manual_seed(0)
    if routed:
        tracer.install()
    try:
        with tracer.record() as report:
            actual = program(True)
    finally:
        tracer.uninstall()
    assert_same(actual, expected, 1e-4)
    assert report.graphs and not report.fallbacks, report
    return report


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))


def test_generate_with_a_static_cache():
    def program(compiles):
        model, config = llama().eval(), transformers.CompileConfig()
        config._compile_all_devices = True  # Otherwise transformers compiles only on a GPU.
        options = {"cache_implementation": "static", "compile_config": config, "disable_compile": not compiles}
        return model.generate(torch.tensor([[1, 5, 7]]), max_new_tokens=5, min_new_tokens=5, do_sample=False, **options)

    report = compare(program)
    assert len(report.graphs) == 1 and not report.breaks


def test_trainer(tmp_path):
    pytest.importorskip("accelerate")

    def program(compiles):
        model, rows = llama(), [{"input_ids": row, "labels": row} for row in torch.randint(50, (8, 6))]
        options = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "optim": "sgd", "learning_rate": 0.1}
        arguments = transformers.TrainingArguments(tmp_path, torch_compile=compiles, use_cpu=True, **options)
        transformers.Trainer(model, arguments, train_dataset=rows).train()
        return model.state_dict(), (tmp_path / "checkpoint-2" / "model.safetensors").stat().st_size

    assert not compare(program).breaks


def test_lightning():
    lightning = pytest.importorskip("lightning")

    class Learner(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

        def training_step(self, batch, index):
            loss = self.net(batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def program(compiles):
        learner = Learner()
        trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
        trainer.fit(torch.compile(learner) if compiles else learner, torch.utils.data.DataLoader(torch.randn(8, 4), 2))
        return learner.state_dict(), trainer.callback_metrics["loss"]

    assert [each.reason for each in compare(program).breaks] == ["disabled"]  # Lightning's own mark, inside `log`.


def test_repeated_blocks_of_diffusers():
    diffusers = pytest.importorskip("diffusers")

    def program(compiles):
        sizes = {
            "num_attention_heads": 2,
            "attention_head_dim": 8,
            "joint_attention_dim": 8,
            "pooled_projection_dim": 8,
        }
        model = diffusers.FluxTransformer2DModel(
            in_channels=4, num_layers=3, num_single_layers=0, axes_dims_rope=(2, 2, 4), **sizes
        )
        if compiles:
            model.compile_repeated_blocks(fullgraph=True)
        inputs = torch.randn(1, 6, 4), torch.randn(1, 3, 8), torch.randn(1, 8), torch.ones(1)
        with torch.no_grad():
            return model(*inputs, torch.zeros(6, 3), torch.zeros(3, 3)).sample

    assert len(compare(program).graphs) == 1


def test_torchaos_dynamic_int8():
    quantization = pytest.importorskip("torchao.quantization")

    def program(compiles):
        model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
        quantization.quantize_(model, quantization.Int8DynamicActivationInt8WeightConfig())
        with torch.no_grad():
            return (tracer.trace(model) if compiles else model)(torch.randn(24, 32))

    report = compare(program, routed=False)
    assert len(report.graphs) == 1 and not report.breaks, report
