"""Load tasks, look into them, and train their models centrally."""

import torch

from fedquorum.config.loading import load_config
from fedquorum.learning.runner import pin_threads
from fedquorum.learning.task import load_task


def task_of(description=None, only_device=None, *, model=None, task=None, nodes=None, **data):
    """The task for these settings; the other keywords are those of the `data` table."""
    settings = {"data": data, "model.name": model, "task": task, "nodes": nodes}
    config = load_config(None, {key: value for key, value in settings.items() if value})
    return load_task(config, description, only_device)


def everything(samples):
    return samples.batch(torch.arange(len(samples)))


def parts(task):
    return [*task.shards.values(), *task.validations, task.test()]


def contents(task):
    """All that training depends on, in a form that `==` compares."""
    tensors = [tensor for samples in parts(task) for tensor in everything(samples)]
    return task.description, [tensor.tolist() for tensor in tensors]


def trained(task, steps=200):
    """The model after plain SGD at the default rate, taking the shards in turn."""
    pin_threads()
    model, shards = task.build_model(), list(task.shards.values())
    random = torch.Generator().manual_seed(0)
    for step in range(steps):
        shard = shards[step % len(shards)]
        inputs, targets = shard.batch(torch.randint(len(shard), (32,), generator=random))
        model.zero_grad()
        task.loss(model(inputs), targets).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter -= 0.05 * parameter.grad
    return model.eval()


def score(task, model):
    """Test accuracy or, for regression, the share of the variance that is explained."""
    inputs, targets = everything(task.test())
    outputs = model(inputs).detach()
    if task.classes:
        return float((outputs.argmax(1) == targets).float().mean())
    return float(1 - (outputs.reshape(targets.shape) - targets).square().mean() / targets.var())
