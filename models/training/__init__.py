"""The one training loop, with its optimizers, batches, devices and deadlines."""
