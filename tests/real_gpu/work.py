"""What the trial's jobs do on the GPU: `python work.py NAME [NUMBER...]`."""

import http.server
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch


def report(**metrics):
    Path("metrics.json").write_text(json.dumps(metrics))
    print(metrics)


def learner():
    """A network, and a function that trains it for one step and gives the loss."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)).cuda()
    inputs = torch.randn(4096, 64, device="cuda")
    targets, optimizer = inputs[:, :1] * inputs[:, 1:2], torch.optim.Adam(model.parameters(), 0.01)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return model, step


def train():
    model, step = learner()
    losses = [step() for _ in range(300)]
    torch.save(model.state_dict(), "model.pt")
    report(first_loss=losses[0], loss=losses[-1], gpus=torch.cuda.device_count(), name=torch.cuda.get_device_name())


def resume():
    """Trains until it is interrupted, and then saves. With a checkpoint, it trains one step more and ends."""
    model, step = learner()
    if Path("model.pt").exists():
        model.load_state_dict(torch.load("model.pt"))
        return print(f"resumed with loss {step()}")
    interrupts = []
    signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    for _ in range(300):
        step()
    print("training")
    while not interrupts:
        step()
    torch.save(model.state_dict(), "model.pt")
    sys.exit("saved")


def multiply(seconds):
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    (matrix @ matrix).sum().item()
    print("multiplying")
    began = time.time()
    while time.time() < began + seconds:
        for _ in range(20):
            matrix @ matrix
        torch.cuda.synchronize()
    report(busy_from=began, busy_to=time.time())


def hold(share, seconds):
    """Takes that share of the GPU's memory."""
    size = int(share * torch.cuda.get_device_properties(0).total_memory)
    block = torch.empty(size, dtype=torch.uint8, device="cuda")
    print(f"holding {len(block)} bytes", flush=True)
    Path("held").touch()
    time.sleep(seconds)


def count():
    print(f"{torch.cuda.device_count()} GPUs, of {os.environ['CUDA_VISIBLE_DEVICES']!r}")


def reduce():
    torch.distributed.init_process_group("nccl")
    total = torch.ones(1024, device="cuda")
    torch.distributed.all_reduce(total)
    print(f"reduced to {total.sum().item():.0f} by {torch.distributed.get_backend()}")
    torch.distributed.destroy_process_group()


def serve():
    ones = torch.ones(2**28, device="cuda", dtype=torch.int8)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"%d" % ones.sum().item())

    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(float, sys.argv[2:]))
