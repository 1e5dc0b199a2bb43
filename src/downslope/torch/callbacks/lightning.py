"""Lightning calls neither `train()` nor `eval()` on an optimizer."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from downslope.torch.callbacks import set_mode


class AveragedWeights(Callback):
    """Has a fit validate, save and end with the averaged weights. Pass it in the `Trainer`'s `callbacks`."""

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        set_mode(trainer.optimizers, training=True)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        set_mode(trainer.optimizers, training=False)

    on_train_epoch_end = on_train_end = on_validation_start

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        """One that falls within an epoch has been filled from the training weights."""
        set_mode(trainer.optimizers, training=False)
        checkpoint["state_dict"] = trainer.strategy.lightning_module_state_dict()
        checkpoint["optimizer_states"] = list(map(trainer.strategy.optimizer_state, trainer.optimizers))
