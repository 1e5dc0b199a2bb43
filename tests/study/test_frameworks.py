"""Inside a framework, an experiment must give what the same loop gives by hand."""

import pytest
import torch
from torch import nn

import downslope as ds

ARGUMENTS = {"steps": 6, "tuning": 2, "repeats": 2, "n_jobs": 1, "progress": False}
OPTIMIZERS = ["schedulefreeadamw", torch.optim.Adam]
ROW = {"x": torch.tensor([0.5, -1.0]), "labels": torch.tensor([2.0])}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x, labels):
        return {"loss": (self.layers(x) - labels).square().mean()}


def by_hand(trial):
    model = Model()
    optimizer = trial.optimizer(model)
    for _ in range(trial.steps):
        optimizer.zero_grad()
        model(**ROW)["loss"].backward()
        optimizer.step()
    return model(**ROW)["loss"]


def assert_as_by_hand(experiment):
    found, expected = (ds.compare(loop, optimizers=OPTIMIZERS, **ARGUMENTS).trials for loop in (experiment, by_hand))
    assert found["loss"].tolist() == pytest.approx(expected["loss"].tolist(), rel=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_inside_lightning():
    lightning = pytest.importorskip("lightning")

    def experiment(trial):
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = Model()

            def training_step(self, batch):
                return self.model(**batch)["loss"]

            def configure_optimizers(self):
                return trial.optimizer(self)

        module = Module()
        trainer = lightning.Trainer(max_steps=trial.steps, barebones=True, accelerator="cpu")
        trainer.fit(module, torch.utils.data.DataLoader([ROW] * 4))
        return module.model(**ROW)["loss"]

    assert_as_by_hand(experiment)


@pytest.mark.filterwarnings("ignore")
def test_inside_transformers_trainer_with_its_default_scheduler(tmp_path):
    transformers = pytest.importorskip("transformers")

    def experiment(trial):
        model = Model()
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=trial.steps, max_grad_norm=0, save_strategy="no", use_cpu=True, disable_tqdm=True
        )
        transformers.Trainer(model, arguments, train_dataset=[ROW], optimizers=(trial.optimizer(model), None)).train()
        return model(**ROW)["loss"]

    assert_as_by_hand(experiment)
