"""Trains a small model, carrying on from its checkpoint if there is one."""

import os
import sys

import torch

path = sys.argv[1]
model = torch.nn.Linear(1024, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
first = 0
if os.path.exists(path):
    first, weights = torch.load(path)
    model.load_state_dict(weights)

for step in range(first, 100_000):
    batch = torch.randn(4096, 1024, device="cuda")
    loss = (model(batch).squeeze() - batch.sum(1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 1000 == 0:
        # An interruption in the middle of a save must leave the last checkpoint whole.
        torch.save((step + 1, model.state_dict()), path + ".new")
        os.replace(path + ".new", path)
        print(step, loss.item(), flush=True)
