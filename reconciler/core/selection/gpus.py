"""What a GPU model's name implies."""

import re
from functools import cache

_COMPUTE_CAPABILITIES = {
    (5, 2): "m4|m40|m60",
    (6, 0): "p100|gp100",
    (6, 1): "p4|p40|p[2456]000|gtx10[5-8]0.*|titanxp",
    (7, 0): "v100s?|gv100|titanv",
    (7, 5): "t4g?|t(400|600|1000)|rtx[4568]000|rtx20[6-8]0.*|gtx16[356]0.*|titanrtx",
    (8, 0): "a100x?|a30x?|ax?800",
    (8, 6): "a2|a10[gm]?|a16|a40|(rtx)?a(400|[12456]000|[45]500)|rtx30[5-9]0.*",
    (8, 9): "l2|l20|l4|l40[gs]?|rtx40[5-9]0.*|rtx[2-6][058][08]0(sff)?ada",
    (9, 0): "h[128]00(nvl)?|h20|gh200",
    (10, 0): "b100|g?b[23]00",
    (11, 0): "thor",
    (12, 0): "rtx50[5-9]0.*|rtxpro[2-6][05]00|rtx6000d",
    (12, 1): "gb10",
}

_OTHER_VENDORS = {
    "amd": "mi[56]0|mi100|mi210|mi250x?|mi300[ax]|mi3(08|25|50|55)x",
    "intel": "gaudi[23]?",
    "tenstorrent": "n150|n300|p100a|p150|p300|tt-galaxy-[wb]h",
    "google": r"(v2|v3|v4|v5p|v5litepod|v6e)-\d+",
}

# How else drivers, node labels and earlier releases spell a model, and its name.
_SPELLINGS = {
    "(mi3(?:08|25|50|55))(?:x?hf|x?o)?": r"\1X",
    "h203e": "H20",
    "a800active": "A800",
    "(rtxpro[2-6][05]00)(?:sff)?blackwell.*": r"\1",
    "(a(?:400|1000|2000|5500))": r"RTX\1",
}


@cache
def proper_name(name: str) -> str:
    for spelling, proper in _SPELLINGS.items():
        if found := re.fullmatch(spelling, name, re.IGNORECASE):
            return found.expand(proper)
    return name


@cache
def names_meant(written: tuple[str, ...]) -> tuple[str, ...]:
    """Both spellings, as a record may hold either."""
    return (*written, *dict.fromkeys(name for name in map(proper_name, written) if name not in written))


@cache
def compute_capability(name: str | None) -> tuple[int, int] | None:
    lowered = proper_name(name or "").lower()
    return next((level for level, names in _COMPUTE_CAPABILITIES.items() if re.fullmatch(names, lowered)), None)


@cache
def vendor_of(name: str) -> str | None:
    if compute_capability(name):
        return "nvidia"
    lowered = proper_name(name).lower()
    return next((vendor for vendor, names in _OTHER_VENDORS.items() if re.fullmatch(names, lowered)), None)
