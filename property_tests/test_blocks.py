from hypothesis import example, given, settings
from hypothesis import strategies as st

from property_tests.core_strategies import hardware, one_of, shapes
from reconciler.core.model.machines import Hardware
from reconciler.core.selection.blocks import grant_gpus, needed_blocks, share_of, total_blocks
from reconciler.core.selection.match import fits
from reconciler.core.selection.requirements import Shape
from tests.sampling import examples


@st.composite
def split_machines(draw):
    machine = draw(hardware())
    return machine, total_blocks(machine, draw(one_of("auto", 2, 3))) or 1


@settings(max_examples=examples(300))
@given(split_machines(), shapes)
@example((Hardware(16, 64, "x86", 3, "T4", 16, "nvidia"), 4), Shape(gpu_names=("A100",)))  # its blocks have no GPU
def test_the_blocks_needed_are_the_fewest_that_match(split, shape):
    machine, total = split
    matching = (taken for taken in range(1, total + 1) if fits(share_of(machine, total, taken), shape))
    assert needed_blocks(machine, total, shape) == next(matching, None)


@given(split_machines(), st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=12))
def test_shares_never_exceed_the_machine_and_no_gpu_is_held_twice(split, arrivals):
    machine, total = split
    devices, jobs = [f"GPU-{number}" for number in range(machine.gpu_count)], []
    for taken, oldest_leaves in arrivals:
        jobs = jobs[oldest_leaves:]
        if taken + sum(blocks for blocks, _ in jobs) > total:
            continue
        jobs.append((taken, grant_gpus(devices, {gpu for _, gpus in jobs for gpu in gpus}, total, taken)))
        shares = [share_of(machine, total, blocks) for blocks, _ in jobs]
        held = [gpu for _, gpus in jobs for gpu in gpus]
        assert sum(share.cpus for share in shares) <= machine.cpus
        assert sum(share.memory for share in shares) <= machine.memory
        assert [len(gpus) for _, gpus in jobs] == [share.gpu_count for share in shares]
        assert len(held) == len(set(held))
