"""One step: finding the gradients, and handing each kind of tensor to a back end."""
