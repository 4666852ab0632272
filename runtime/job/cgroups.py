"""The limits of this process's control groups, v1 and v2. A group is bound by its ancestors' limits too."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def memory_limits() -> dict[str, int]:
    """Bytes, for each group that has a limit."""
    return {
        str(group): limit
        for group in _groups("memory")
        for limit in _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    }


def cpu_quotas() -> dict[str, float]:
    """Cores, for each group that has a quota."""
    quotas = {}
    for group in _groups("cpu"):
        found = _numbers(group / "cpu.max")
        found = found or _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(found) == 2:
            quotas[str(group)] = found[0] / found[1]
    return quotas


def text_of(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text()
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[Path]:
    """A container may see its own group at the root of the mount, so the folders below need not exist."""
    for line in text_of(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = MOUNT / controller if controllers else MOUNT, Path(name.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """It leaves out `max` and `-1`, which mean no limit."""
    return [int(word) for word in text_of(path).split() if word.isdigit()]
