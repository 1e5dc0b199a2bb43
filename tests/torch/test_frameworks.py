"""The training frameworks that people use, run for real on tiny models."""

import lightning
import pytest
import skorch
import torch
import transformers
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import downslope as ds
import downslope.torch as ours
from downslope.torch.callbacks import lightning as for_lightning
from downslope.torch.callbacks import skorch as for_skorch
from downslope.torch.callbacks import transformers as for_transformers

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.linspace(-1, 1, 24).view(8, 3).sin()
Y = X.sum(1, keepdim=True)


class Regressor(lightning.LightningModule):
    """Answers as `Trainer` and Lightning each expect."""

    def __init__(self, make_optimizer=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.make_optimizer = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), make_optimizer

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.layers(x).float(), labels)}

    def training_step(self, batch, _):
        return self(*batch)

    def validation_step(self, batch, _):
        self.validated = self(*batch)["loss"]

    def configure_optimizers(self):
        return self.make_optimizer(self)


def by_hand(make_optimizer, steps):
    optimizer = make_optimizer(model := Regressor())
    for _ in range(steps):
        optimizer.zero_grad()
        model(X, Y)["loss"].backward()
        optimizer.step()
    return model, optimizer


def assert_same_weights(first, second):
    assert_close(list(first.parameters()), list(second.parameters()))


def trainer(make_optimizer, folder, **arguments):
    rows, model = [{"x": x, "labels": y} for x, y in zip(X, Y, strict=True)], Regressor()
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": "none", "max_grad_norm": 0, "max_steps": 6}
    settings = transformers.TrainingArguments(folder, per_device_train_batch_size=8, **quiet, **arguments)
    return transformers.Trainer(
        model, settings, train_dataset=rows, eval_dataset=rows, optimizers=(make_optimizer(model), None)
    )


def scheduled_muon(model):
    return ours.Optimizer(model, ds.Muon(), lr=ds.schedules.cosine(0.1, 6, warmup=3), clip_norm=1.0)


def schedule_free(model):
    return ours.ScheduleFreeAdamW(model, lr=0.1)


def averaged(steps):
    model, optimizer = by_hand(schedule_free, steps)
    optimizer.eval()
    return model


def test_under_trainer_a_schedule_is_followed_or_refused(tmp_path):
    (constant := trainer(scheduled_muon, tmp_path, lr_scheduler_type="constant", save_strategy="no")).train()
    assert_same_weights(constant.model, by_hand(scheduled_muon, 6)[0])
    with pytest.raises(ValueError, match='lr_scheduler_type="constant"'):
        trainer(scheduled_muon, tmp_path).train()


@pytest.mark.parametrize("evaluation", ["steps", "no"])
def test_trainer_evaluates_and_saves_the_average_and_resumes_exactly(tmp_path, evaluation):
    arguments = {"lr_scheduler_type": "constant", "eval_strategy": evaluation, "eval_steps": 3, "save_steps": 3}
    whole, resumed = (trainer(schedule_free, tmp_path, **arguments) for _ in range(2))
    if evaluation == "no":
        whole.add_callback(for_transformers.AveragedWeights), resumed.add_callback(for_transformers.AveragedWeights)
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    assert_close(load_file(tmp_path / "checkpoint-3" / "model.safetensors"), dict(averaged(3).state_dict()))
    model = averaged(6)
    assert_same_weights(whole.model, model)
    assert_same_weights(resumed.model, model)
    assert whole.evaluate()["eval_loss"] == pytest.approx(model(X, Y)["loss"].item(), rel=1e-4)


def test_accelerate_accumulates_saves_and_passes_on_train_and_eval(tmp_path):
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Regressor()
    model, optimizer = accelerator.prepare(model, schedule_free(model))
    for half in [slice(4), slice(4, 8)] * 3:
        with accelerator.accumulate(model):
            optimizer.train()
            accelerator.backward(model(X[half], Y[half])["loss"])
            optimizer.step()
            optimizer.zero_grad()
            optimizer.eval()
        accelerator.load_state(accelerator.save_state(tmp_path))
    assert_same_weights(model, averaged(3))


def fit(make_optimizer, folder, epochs, resume=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    fitter = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, **quiet, **options)
    rows = DataLoader(TensorDataset(X, Y), 8)
    fitter.fit(model := Regressor(make_optimizer), rows, rows, ckpt_path=resume)
    return model, fitter.checkpoint_callback.best_model_path


def test_lightning_resumes_a_schedule(tmp_path):
    _, checkpoint = fit(scheduled_muon, tmp_path, 2)
    assert_same_weights(fit(scheduled_muon, tmp_path, 6, checkpoint)[0], by_hand(scheduled_muon, 6)[0])


def test_lightning_validates_saves_and_ends_with_the_average_and_resumes_exactly(tmp_path):
    callbacks = [ModelCheckpoint(every_n_train_steps=3), for_lightning.AveragedWeights()]
    model, checkpoint = fit(schedule_free, tmp_path, 4, callbacks=callbacks)
    assert_same_weights(model, averaged(4))
    assert_close(model.validated, averaged(4)(X, Y)["loss"])
    assert_same_weights(Regressor.load_from_checkpoint(checkpoint), averaged(3))
    resumed, _ = fit(schedule_free, tmp_path, 6, checkpoint, callbacks=callbacks[1:], limit_val_batches=0)
    assert_same_weights(resumed, averaged(6))


def test_lightning_can_clip_scaled_gradients(tmp_path):
    def trained(library):
        half = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
        return fit(lambda m: library.SGD(m.parameters(), 0.1), tmp_path, 6, plugins=half, gradient_clip_val=0.1)[0]

    assert_same_weights(trained(ours), trained(torch.optim))


def test_skorch_passes_a_rate_beside_a_rule_and_can_change_it():
    def trained(**optimizer):
        net = skorch.NeuralNetRegressor(
            Regressor().layers, lr=0.1, max_epochs=3, train_split=None, verbose=0, **optimizer
        )
        return net.fit(X, Y).set_params(lr=0.01).partial_fit(X, Y).module_

    mine = trained(optimizer=ours.Optimizer, optimizer__rule=ds.AdamW())
    assert_same_weights(mine, trained(optimizer=torch.optim.AdamW))


def test_skorch_validates_and_predicts_with_the_average_and_goes_on_exactly():
    net = skorch.NeuralNetRegressor(
        Regressor().layers,
        optimizer=ours.ScheduleFreeAdamW,
        lr=0.1,
        max_epochs=3,
        train_split=lambda rows, _: (rows, rows),
        callbacks=[for_skorch.AveragedWeights()],
        verbose=0,
    )
    assert_same_weights(net.fit(X, Y).partial_fit(X, Y).module_, averaged(6))
    assert net.history[2, "valid_loss"] == pytest.approx(averaged(3)(X, Y)["loss"].item(), rel=1e-4)
