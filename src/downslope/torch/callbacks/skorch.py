"""skorch calls neither `train()` nor `eval()` on an optimizer."""

from typing import Any

from skorch.callbacks import Callback

from downslope.torch.callbacks import set_mode


class AveragedWeights(Callback):
    """Has a net validate, save and predict with the averaged weights. Put it first in `callbacks`."""

    def on_batch_begin(self, net: Any, training: bool, **_: Any) -> None:
        set_mode([net.optimizer_], training)

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        set_mode([net.optimizer_], training=False)

    on_train_end = on_epoch_end
