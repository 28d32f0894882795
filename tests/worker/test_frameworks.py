"""Correct programs for each framework train, evaluate, save and resume on simulated CUDA, with no finding.

Importing a framework costs more than these models do, so one trace goes through several configurations.
"""

import textwrap

import pytest

from tests.worker.test_standins import completes, needs

pytestmark = pytest.mark.simulation

LAUNCHED = """\
import os
def launched():
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
"""


@pytest.fixture
def runs(bench):
    bench.configure(device="simulated", timeout=300)
    return lambda code, assumption="": completes(bench, LAUNCHED + textwrap.dedent(code), assumption)


@needs("transformers", "accelerate", "peft")
def test_trainer_with_peft(runs):
    code = """
        from accelerate.state import AcceleratorState
        from peft import LoraConfig, PeftModel, get_peft_model
        from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments
        sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=32, **sizes)).save_pretrained("base")
        data = [{"input_ids": torch.arange(5) + n, "labels": torch.arange(5)} for n in range(5)]

        def trainer_for(out, epochs, lora, options):
            load = dict(dtype=torch.bfloat16, attn_implementation="flash_attention_2") if lora else {}
            model = AutoModelForCausalLM.from_pretrained("base", **load)
            if lora:
                model = get_peft_model(model, LoraConfig(r=2, target_modules=["q_proj"]))
            arguments = TrainingArguments(
                out, num_train_epochs=epochs, per_device_train_batch_size=2, gradient_accumulation_steps=2,
                eval_strategy="epoch", save_strategy="epoch", load_best_model_at_end=True,
                gradient_checkpointing=True, **options,
            )
            return Trainer(model, arguments, train_dataset=data, eval_dataset=data)

        def job(out, ranks, lora, **options):
            trainer_for(out, 1, lora, options).train()
            trainer = trainer_for(out, 2, lora, options)
            trainer.train(resume_from_checkpoint=True)
            trainer.save_model()
            assert (trainer.state.epoch, trainer.args.world_size) == (2, ranks)
            assert trainer.model.device.type == "cuda" and len(trainer.predict(data).predictions) == 5

        job("whole", 1, False, fp16=True, push_to_hub=True)
        AcceleratorState._reset_state(True)
        launched()
        job("lora", 2, True, bf16=True)
        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("base"), "lora")
        model.merge_and_unload().cuda().generate(torch.ones(1, 3).long().cuda(), max_new_tokens=2)
        """
    runs(code, "attention stands in for `flash_attention_2`")


@needs("accelerate", "diffusers")
def test_accelerate_with_diffusers(runs):
    code = """
        from accelerate import Accelerator, notebook_launcher
        from accelerate.state import AcceleratorState
        from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

        def job(ranks, precision):
            accelerator = Accelerator(mixed_precision=precision, gradient_accumulation_steps=2)
            blocks = dict(down_block_types=["DownBlock2D"], up_block_types=["UpBlock2D"], layers_per_block=1)
            model = UNet2DModel(4, block_out_channels=[8], norm_num_groups=4, **blocks)
            model.enable_gradient_checkpointing()
            noising, optimizer = DDPMScheduler(20), torch.optim.AdamW(model.parameters())
            loader = DataLoader(torch.randn(4 * ranks, 3, 4, 4), 2)
            model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
            for images in loader:
                noise, times = torch.randn_like(images), torch.randint(20, (2,), device=images.device)
                with accelerator.accumulate(model):
                    predicted = model(noising.add_noise(images, noise, times), times).sample
                    accelerator.backward(F.mse_loss(predicted, noise))
                    optimizer.step()
                    optimizer.zero_grad()
            assert images.is_cuda and len(accelerator.gather(images)) == 2 * ranks
            accelerator.save_state("state")
            accelerator.load_state("state")
            DDPMPipeline(accelerator.unwrap_model(model), noising).save_pretrained("pipeline")

        job(1, "fp16")
        AcceleratorState._reset_state(True)
        notebook_launcher(job, (2, "bf16"), num_processes=2)
        pipeline = DDPMPipeline.from_pretrained("pipeline").to("cuda")
        pipeline(output_type="np")
        assert len(pipeline.scheduler.timesteps) == 8
        """
    runs(code, "rank 0")


LIGHTNING = """
        import lightning as L
        class Net(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
            def training_step(self, x):
                assert x.is_cuda
                return self.net(x).mean()
            def validation_step(self, x):
                self.log("loss", self.net(x).mean(), sync_dist=True)
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())
        data = DataLoader(torch.randn(8, 4), 2)
"""


@needs("lightning")
def test_lightning_on_one_gpu_and_on_several(runs):
    code = """
        class Manual(Net):
            def training_step(self, x):
                self.optimizers().zero_grad()
                self.manual_backward(self.net(x).mean())
                self.optimizers().step()

        def job(ranks, **options):
            first = L.Trainer(max_epochs=1, **options)
            first.fit(Net(), data, data)
            best = first.checkpoint_callback.best_model_path
            trainer = L.Trainer(max_epochs=2, **options)
            trainer.fit(Net(), data, data, ckpt_path=best)
            trainer.validate(Net.load_from_checkpoint(best), data)
            assert (trainer.current_epoch, trainer.world_size) == (2, ranks)

        job(1, precision="16-mixed", accumulate_grad_batches=2, gradient_clip_val=1.0)
        job(2, devices=2, precision="bf16-mixed", sync_batchnorm=True)
        manual = Manual()
        manual.automatic_optimization = False
        L.Trainer(max_epochs=1, devices=[2, 3], strategy="ddp_spawn").fit(manual, data, data)
        launched()
        L.Trainer(max_epochs=1, devices=2, strategy="fsdp").fit(Net(), data, data)
        L.Fabric(devices=2).launch()
        """
    runs(LIGHTNING + code, "rank 0")


@needs("lightning")
def test_lightnings_teardown_hides_nothing(bench):
    bench.configure(device="simulated", timeout=300)
    code = LIGHTNING.replace("nn.Linear(4, 1))", "nn.Linear(5, 1))  # <- shape-mismatch")
    report = bench.trace(code + "        L.Trainer(devices=2).fit(Net(), data)", verify=False)
    bench.expect(report.findings)
    assert report.trace.evidence.failures[0].suspects


def test_fully_shard(runs):
    code = """
        import torch.distributed.fsdp
        launched()
        torch.distributed.init_process_group("nccl")
        if hasattr(torch.distributed.fsdp, "fully_shard"):
            model = torch.distributed.fsdp.fully_shard(nn.Linear(4, 2))
            optimizer = torch.optim.AdamW(model.parameters())
            model(torch.ones(2, 4).to(model.weight.device).cuda()).sum().backward()
            optimizer.step()
            model(torch.ones(2, 4).to(model.weight.device))
        """
    runs(code, "rank 0")
