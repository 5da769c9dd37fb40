"""The paper's two rivals. Each fits an n × d matrix and returns its encoder, a function of rows."""

import numpy as np
import torch

_BATCH_ROWS = 256


def mda(rows, noise):
    """One layer of the marginalised denoising autoencoder of Chen et al. (2012): d to d.

    It is the least-squares map from corrupted rows to clean ones, in the limit of endless copies
    in which each entry is set to zero with probability `noise`. A tanh follows.
    """
    width, sums = rows.shape[1], rows.sum(axis=0, dtype=np.float64)
    scatter = np.block([[rows.T @ rows, sums[:, None]], [sums, len(rows)]])
    kept = np.r_[np.full(width, 1 - noise), 1]  # the bias is never dropped
    corrupted = scatter * np.outer(kept, kept)
    np.fill_diagonal(corrupted, scatter.diagonal() * kept + 1e-5)  # and a slight ridge
    solved = np.linalg.solve(corrupted, (scatter[:width] * kept).T).astype(np.float32)
    return lambda new: np.tanh(new @ solved[:width] + solved[width])


def autoencoder(rows, dim, noise, activation, epochs, seed):
    """A denoising autoencoder with one hidden layer and a linear output, trained by Adam."""
    torch.manual_seed(seed)
    width, scale = rows.shape[1], float(np.sqrt(np.mean(rows[:10_000] ** 2)))
    hidden = {"relu": torch.nn.ReLU, "sigmoid": torch.nn.Sigmoid}[activation]
    encoder = torch.nn.Sequential(torch.nn.Linear(width, dim), hidden())
    network = torch.nn.Sequential(encoder, torch.nn.Linear(dim, width))
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    steps = epochs * -(-len(rows) // _BATCH_ROWS)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    data = torch.from_numpy(rows)
    # Drawing a new mask for each batch would take longer than the training step itself.
    masks = (torch.rand(16 * _BATCH_ROWS, width) >= noise) / (1 - noise)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(_BATCH_ROWS):
            clean = data[batch] / scale
            corrupted = clean * masks[torch.randint(len(masks), batch.shape)]
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(corrupted), clean).backward()
            optimiser.step()
            schedule.step()
    encoder.requires_grad_(False)
    return lambda new: encoder(torch.from_numpy(new / scale)).numpy()
