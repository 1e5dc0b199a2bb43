"""The `Trainer` of transformers calls an optimizer's `train()` and `eval()`, but not before it saves or ends."""

from typing import Any

from transformers import TrainerCallback, TrainerControl

from downslope.torch.callbacks import set_mode


class AveragedWeights(TrainerCallback):
    """Has a `Trainer` save, and end with, the averaged weights. Pass it in `callbacks`."""

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **given: Any) -> None:
        if control.should_save or control.should_training_stop:
            set_mode([given["optimizer"]], training=False)

    def on_epoch_end(self, args: Any, state: Any, control: TrainerControl, **given: Any) -> None:
        set_mode([given["optimizer"]], training=False)
