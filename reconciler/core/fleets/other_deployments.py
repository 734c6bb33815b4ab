"""Hosts that another deployment lists too."""

from reconciler.core.draft import PlanDraft
from reconciler.core.model.machines import LOCAL
from reconciler.core.model.records import Instance


def held_by_others(instance: Instance) -> set[str]:
    return {gpu for other in instance.other_deployments for gpu in other.gpu_ids if gpu in instance.gpu_ids}


def who_holds(instance: Instance) -> str:
    holders = ((one.name, set(one.gpu_ids) & set(instance.gpu_ids)) for one in instance.other_deployments)
    return "; ".join(f"deployment {name} holds {_listed(instance, gpus)}" for name, gpus in holders if gpus)


def _listed(instance: Instance, gpus: set[str]) -> str:
    numbers = ",".join(instance.gpu_number(gpu) for gpu in instance.gpu_ids if gpu in gpus)
    return f"GPUs {numbers}" if len(gpus) > 1 else f"GPU {numbers}"


def warn_of_others(draft: PlanDraft, instance: Instance) -> None:
    if not instance.other_deployments:
        return
    names = " and ".join(f"deployment {one.name}" for one in instance.other_deployments)
    parts = [f"it is also used by {names}, and only GPUs are kept apart", who_holds(instance)]
    theirs = held_by_others(instance)
    if not theirs:  # a deployment that was destroyed leaves its folder, and looks the same
        folder = (
            "`jobs` folder in reconciler's home" if instance.offer.backend == LOCAL else "folder in ~/.reconciler there"
        )
        parts.append(f"if that is gone for good, delete its {folder}")
    for job in draft.live_jobs_on(instance):
        if both := theirs.intersection(job.label.gpus):
            parts.append(f"{job.label.run} has {_listed(instance, both)} as well")
    draft.warn(f"instance/{instance.name}", "shared-host", "; ".join(filter(None, parts)))
